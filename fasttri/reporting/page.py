"""Self-contained HTML pages."""

import base64
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fasttri.io.overwrite import PAGE_KIND
from fasttri.results.axes import format_term_name, format_variable_name, format_with_unit
from fasttri.results.formatting import format_interval, format_number, format_probability


def convert_tex_symbol(tex: str) -> str:
    """Convert a hyperparameter's TeX symbol to Unicode letters; a subscript follows "_"."""
    tex = re.sub(r"\\mathrm|[{}]", "", tex).replace("lambda", "lamda")  # as Unicode spells it
    return re.sub(r"\\([a-z]+)", lambda m: unicodedata.lookup(f"GREEK SMALL LETTER {m[1]}"), tex)


def render_page(template: str, images: Mapping[str, bytes], **context: Any) -> tuple[str, bytes]:
    """Render an HTML template, escaping all text.

    Parameters
    ----------
    template
        The template's file name.
    images
        PNG data to embed in the page, by figure name.
    **context
        The template's variables.

    Returns
    -------
    tuple
        The file kind and the UTF-8 contents, for `write_files`.
    """
    environment = Environment(
        loader=PackageLoader("fasttri.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": format_number,
        "interval": format_interval,
        "probability": format_probability,
        "label": format_variable_name,
        "term_label": format_term_name,
        "unicode_symbol": convert_tex_symbol,
    }
    environment.globals["format_with_unit"] = format_with_unit
    encoded = {name: base64.b64encode(png).decode() for name, png in images.items()}
    text = environment.get_template(template).render(images=encoded, **context)
    return PAGE_KIND, text.encode(errors="replace")
