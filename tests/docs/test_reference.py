import pytest

from docs.generate.pages import FOLDER, PAGES, render


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_up_to_date(name):
    is_current = (FOLDER / name).read_text(encoding="utf-8") == render(name)
    assert is_current, f"docs/reference/{name} is out of date. Run `make docs`."
