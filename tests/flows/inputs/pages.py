"""The pages that the console's own links lead to."""

from urllib.parse import parse_qs, unquote, urljoin, urlsplit

from tests.web.conftest import Visitor


def every_page(team, *objects):
    """By link, and each must load. Only objects whose ids end so are visited, and one value of each argument."""
    visitor, pages, forms, ahead = Visitor(team), {}, set(), ["/"]
    while ahead:
        link = urlsplit(ahead.pop())
        form = (link.path, *sorted(parse_qs(link.query)))
        is_wanted = not link.path.startswith("/objects/") or unquote(link.path.partition("/-/")[0]).endswith(objects)
        if is_wanted and not link.netloc and form not in forms:
            forms.add(form)
            path = link._replace(fragment="").geturl()
            pages[path] = visitor.get(path)
            ahead += [urljoin(path, href) for href in pages[path].each("a", "href")]
    return pages
