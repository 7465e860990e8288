"""The catalogue: lookup files that come with robotd, and are installed as any other is."""

from pathlib import Path

from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.features.lookups.settings import split

CATALOGUE = {path.stem: path for path in sorted((Path(__file__).parent / "catalogue").glob("*.toml"))}


def adapted(text: str, at: str | None, secret: str | None) -> str:
    """A lookup that has a request, for another server that speaks the same API. Raises SetupError."""
    import tomlkit

    document = tomlkit.parse(text)
    request = document["request"]
    assert isinstance(request, dict)
    if at is not None:
        where, prefix = split(at)
        if where is None:
            raise SetupError(f'--at is "{printable(at)}". Give a URL such as http://192.168.1.20:5000.')
        document["hosts"] = [where.authority]
        request["url"] = f"{where}{prefix.rstrip('/')}{split(request['url'])[1]}"
    if secret is not None:
        request["secret"] = secret
    return tomlkit.dumps(document)
