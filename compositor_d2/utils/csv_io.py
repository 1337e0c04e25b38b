"""Writing user-provided text into CSV files."""

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_cell(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{text}" if is_formula else text
