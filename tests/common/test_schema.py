import re
from typing import Annotated, Literal

import pytest
from msgspec import Meta, Struct

from robotd.common.schema import Mismatch, conform


class Even(Struct):
    count: int

    def __post_init__(self):
        if self.count % 2:
            raise ValueError("The count is odd")


@pytest.mark.parametrize(
    ("value", "kind", "said"),
    [
        (-1, Annotated[float, Meta(gt=0, le=3, description="A speed.")] | None, "a number > 0 and <= 3"),
        ("b", Annotated[str, Meta(pattern="^a$")], "text matching regex '^a$'"),
        (1, Annotated[str, Meta(pattern="^a$")], "Expected text"),
        ([1], tuple[float, float], "a list of length 2"),
        ([], Annotated[list[int], Meta(min_length=1)], "a list of length >= 1"),
        (3, Literal["all"] | list[str], 'Expected "all" or a list'),
        ({"z": 1}, dict[Literal["x", "y"], int], '`key.z` is "z". Expected "x" or "y"'),
        (3, Even, "Expected a table of keys"),
        ({"count": 1}, Even, "The count is odd"),
    ],
)
def test_a_mismatch_says_what_the_type_takes(value, kind, said):
    with pytest.raises(Mismatch, match=re.escape(f"{said}.") + "$"):
        conform(value, kind, "key")
