from tests.support.browsers import browser, desk  # noqa: F401
