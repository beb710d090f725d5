//! Rows as aligned columns that fit a window.

use std::iter::once;

use console::measure_text_width as width_of;
use rowlake::arrow::datatypes::Schema;

/// A column is left out before its text is wrapped to less than this.
const NARROWEST: usize = 16;
/// What each column takes besides its text: a bar and two spaces.
const FRAME: usize = 3;

pub struct Grid {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

struct Column {
    name: String,
    is_number: bool,
    /// Whether its values can be read when they are wrapped.
    wraps: bool,
    width: usize,
}

/// Text that cannot move the cursor, or give a terminal any other order.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

fn widest_line(text: &str) -> usize {
    text.split('\n').map(width_of).max().unwrap_or(0)
}

/// Breaks after a space where there is one.
fn wrap(text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    for mut rest in text.split('\n') {
        loop {
            let mut used = 0;
            let is_over = |(index, c): &(usize, char)| {
                used += width_of(c.encode_utf8(&mut [0; 4]));
                used > width && *index > 0
            };
            let end = if rest.len() <= width { None } else { rest.char_indices().find(is_over) };
            let Some((end, _)) = end.filter(|_| rest.len() > 8 * width || width_of(rest) > width) else { break };
            let (line, after) =
                rest.split_at(rest[..end].rfind(' ').filter(|space| *space > 0).map_or(end, |space| space + 1));
            lines.push(line);
            rest = after;
        }
        lines.push(rest);
    }
    lines
}

impl Grid {
    pub fn new(schema: &Schema) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let (name, ty) = (printable(field.name()), field.data_type());
            let wraps = ty.is_string() || ty.is_binary() || ty.is_nested();
            Column { width: widest_line(&name), name, is_number: ty.is_numeric(), wraps }
        });
        Self { columns: columns.collect(), rows: Vec::new() }
    }

    pub fn extend(&mut self, rows: Vec<Vec<Option<String>>>) {
        for row in rows {
            let cells: Vec<_> = row.iter().map(|cell| printable(cell.as_deref().unwrap_or("NULL"))).collect();
            self.columns
                .iter_mut()
                .zip(&cells)
                .for_each(|(column, cell)| column.width = column.width.max(widest_line(cell)));
            self.rows.push(cells);
        }
    }

    /// The widths of the first columns, as many as fit.
    fn widths(&self, window: usize) -> Vec<usize> {
        let (mut widths, mut left) = (Vec::new(), window.saturating_sub(1));
        for (index, column) in self.columns.iter().enumerate() {
            let values = self.rows.iter().filter(|_| !column.wraps).map(|row| widest_line(&row[index]));
            let least = values.fold(column.width.min(NARROWEST), usize::max);
            match left.checked_sub(least + FRAME) {
                Some(after) => left = after,
                None if index == 0 => return vec![left.saturating_sub(FRAME).max(2)],
                None => break,
            }
            widths.push(least);
        }
        // What is left goes in turns to those that want more.
        while left > 0 {
            let wanting = widths.iter_mut().zip(&self.columns).filter(|(width, column)| **width < column.width);
            match wanting.take(left).map(|(width, _)| *width += 1).count() {
                0 => break,
                given => left -= given,
            }
        }
        widths
    }

    fn row_lines<'a>(&self, cells: impl Iterator<Item = &'a String>, widths: &[usize], is_header: bool) -> Vec<String> {
        let cells: Vec<_> = cells.zip(widths).map(|(cell, width)| wrap(cell, *width)).collect();
        let line = |index: usize| {
            let parts = cells.iter().zip(widths).zip(&self.columns).map(|((lines, width), column)| {
                let text = lines.get(index).copied().unwrap_or_default();
                let padding = " ".repeat(width.saturating_sub(width_of(text)));
                if column.is_number && !is_header {
                    format!("| {padding}{text} ")
                } else {
                    format!("| {text}{padding} ")
                }
            });
            parts.collect::<String>() + "|"
        };
        (0..cells.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect()
    }

    /// Without a window, nothing is wrapped or left out.
    pub fn lines(&self, window: Option<usize>) -> impl Iterator<Item = String> {
        let widths = window
            .map_or_else(|| self.columns.iter().map(|column| column.width).collect(), |window| self.widths(window));
        let rule = widths.iter().map(|width| format!("+{}", "-".repeat(width + 2))).collect::<String>() + "+";
        let header = self.row_lines(self.columns.iter().map(|column| &column.name), &widths, true);
        let hidden: Vec<_> = self.columns[widths.len()..].iter().map(|column| column.name.as_str()).collect();
        let footer = match hidden.len() {
            0 => String::new(),
            1 => format!("1 more column does not fit: {}", hidden[0]),
            count @ ..=30 => format!("{count} more columns do not fit: {}", hidden.join(", ")),
            count => format!("{count} more columns do not fit: {}, ..", hidden[..30].join(", ")),
        };
        let footer: Vec<_> =
            wrap(&footer, window.unwrap_or(0)).into_iter().filter(|line| !line.is_empty()).map(str::to_owned).collect();
        let body = self.rows.iter().flat_map(move |row| self.row_lines(row.iter(), &widths, false));
        let end = (!self.rows.is_empty()).then(|| rule.clone());
        once(rule.clone()).chain(header).chain(once(rule)).chain(body).chain(end).chain(footer)
    }
}

#[cfg(test)]
mod tests {
    use rowlake::arrow::datatypes::{DataType, Field};

    use super::*;

    #[test]
    fn a_table_fits_any_window() {
        let fields = [("id", DataType::Int64), ("note", DataType::Utf8), ("price", DataType::Float64)];
        let mut grid = Grid::new(&Schema::new(fields.map(|(name, ty)| Field::new(name, ty, true)).to_vec()));
        let row = |cells: [&str; 3]| cells.map(|cell| Some(cell.to_owned())).to_vec();
        grid.extend(vec![row(["7", "東京 is a long way from here\nso \x1b[2J", "1234567.25"])]);
        let expected = [
            "+----+-----------------------+",
            "| id | note                  |",
            "+----+-----------------------+",
            "|  7 | 東京 is a long way    |",
            "|    | from here             |",
            r"|    | so \u{1b}[2J          |",
            "+----+-----------------------+",
            "1 more column does not fit: ",
            "price",
        ];
        assert_eq!(grid.lines(Some(30)).collect::<Vec<_>>(), expected);
        assert!((6..80).all(|window| grid.lines(Some(window)).all(|line| width_of(&line) <= window)));
        assert_eq!(grid.lines(None).count(), 6);
    }
}
