import pytest

from tests.option_tables import DOCS, PAGES, generated


@pytest.mark.parametrize("page", PAGES)
def test_the_option_tables_are_current(page):
    assert (DOCS / page).read_text("utf-8") == generated(page), "Run python -m tests.option_tables"
