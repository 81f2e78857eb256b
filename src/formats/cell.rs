//! Names as CSV cells that a spreadsheet neither runs as formulas nor turns into numbers.

use std::borrow::Cow;

/// A name as a CSV cell that a spreadsheet keeps as text. The CSV writer still quotes it.
pub fn spreadsheet_text(name: &str) -> Cow<'_, str> {
    if needs_apostrophe(name) { format!("'{name}").into() } else { name.into() }
}

/// `spreadsheet_text`, in quotes if it needs them.
pub fn csv_cell(name: &str, delimiter: u8) -> String {
    let text = spreadsheet_text(name);
    let needs_quotes = text.is_empty() || text.contains([delimiter.into(), '"', '\n', '\r']);
    if needs_quotes { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.into_owned() }
}

/// Undoes [`spreadsheet_text`].
pub(super) fn plain_text(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|name| needs_apostrophe(name)).unwrap_or(cell)
}

fn needs_apostrophe(name: &str) -> bool {
    let name = name.trim_start_matches('\'');
    let text = name.trim();
    let formula = name.starts_with(['\t', '\r']) || text.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let truth = ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
    let number_or_date = text.contains(|letter: char| letter.is_ascii_digit())
        && text.chars().all(|letter| letter.is_ascii_digit() || " .,:/-+eE%$()".contains(letter));
    // A plain integer is shown as it was written.
    let integer = text.len() < 12 && text.parse::<u64>().is_ok_and(|number| number.to_string() == text);
    formula || truth || (number_or_date && !integer && !text.starts_with(['e', 'E']))
}
