"""A lab with the site service, for the tests of this folder."""

import pytest

from support.site import Site


@pytest.fixture(scope="module")
def site_lab(new_module_lab):
    return new_module_lab()


@pytest.fixture
def site(site_lab):
    """Configured, and not yet started."""
    site = Site(site_lab)
    yield site
    site.remove()
    assert not site_lab.take_sanitizer_reports()
