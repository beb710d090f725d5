//! Rows as aligned columns that fit a window.

use crate::arrow::datatypes::Schema;
use comfy_table::{CellAlignment, ColumnConstraint, Table, Width};
use console::measure_text_width as width_of;

/// A column is left out before its text is wrapped to less than this.
const NARROWEST: usize = 16;
const PADDING: usize = 2;
/// What each column takes besides its text.
const FRAME: usize = PADDING + 1;
/// The most that the library can draw.
const WIDEST: usize = u16::MAX as usize - PADDING;
/// Bars between the columns, and a rule below.
const STYLE: &str = "|| -    |     +  ++";
/// A long table is drawn in parts, so that its first lines come at once.
const ROWS_AT_ONCE: usize = 256;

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

/// Breaks after a space where there is one. The library's own wrapping drops indentation, and is quadratic in a word's length.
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
            Column { width: widest_line(&name).clamp(1, WIDEST), name, is_number: ty.is_numeric(), wraps }
        });
        Self { columns: columns.collect(), rows: Vec::new() }
    }

    pub fn extend(&mut self, rows: Vec<Vec<Option<String>>>) {
        for row in rows {
            let cells: Vec<_> = row.iter().map(|cell| printable(cell.as_deref().unwrap_or("NULL"))).collect();
            self.columns
                .iter_mut()
                .zip(&cells)
                .for_each(|(column, cell)| column.width = column.width.max(widest_line(cell).min(WIDEST)));
            self.rows.push(cells);
        }
    }

    /// The widths of the first columns, as many as fit.
    fn widths(&self, window: usize) -> Vec<usize> {
        let (mut widths, mut left) = (Vec::new(), window.saturating_sub(1));
        for (index, column) in self.columns.iter().enumerate() {
            let values = self.rows.iter().filter(|_| !column.wraps).map(|row| widest_line(&row[index]));
            let least = values.fold(column.width.min(NARROWEST), usize::max).min(WIDEST);
            match left.checked_sub(least + FRAME) {
                Some(after) => left = after,
                None if index == 0 => return vec![left.saturating_sub(FRAME).max(2)],
                None => break,
            }
            widths.push(least);
        }
        // What is left is shared among those that want more.
        while left > 0 {
            let wanting = widths.iter_mut().zip(&self.columns).filter(|(width, column)| **width < column.width);
            match wanting.take(left).map(|(width, _)| *width += 1).count() {
                0 => break,
                given => left -= given,
            }
        }
        widths
    }

    /// Some rows' lines, and then a rule.
    fn draw(&self, rows: &[Vec<String>], widths: &[usize], is_header: bool) -> Vec<String> {
        let mut table = Table::new();
        let wrapped = |(cell, width): (&String, &usize)| wrap(cell, *width).join("\n");
        table.load_preset(STYLE).add_rows(rows.iter().map(|row| row.iter().zip(widths).map(wrapped)));
        for ((drawn, column), width) in table.column_iter_mut().zip(&self.columns).zip(widths) {
            drawn.set_constraint(ColumnConstraint::Absolute(Width::Fixed((width + PADDING) as u16)));
            if column.is_number && !is_header {
                drawn.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.lines().collect()
    }

    /// Without a window nothing is left out, and only what is over [`WIDEST`] is wrapped.
    pub fn lines(&self, window: Option<usize>) -> impl Iterator<Item = String> {
        let widths = window
            .map_or_else(|| self.columns.iter().map(|column| column.width).collect(), |window| self.widths(window));
        let names: Vec<_> = self.columns.iter().map(|column| column.name.clone()).collect();
        let hidden = &names[widths.len()..];
        let footer = match hidden.len() {
            0 => None,
            1 => Some(format!("1 more column does not fit: {}", hidden[0])),
            count @ ..=30 => Some(format!("{count} more columns do not fit: {}", hidden.join(", "))),
            count => Some(format!("{count} more columns do not fit: {}, ..", hidden[..30].join(", "))),
        };
        let header = self.draw(&[names], &widths, true);
        let rule = header.last().cloned();
        let end = rule.clone().filter(|_| !self.rows.is_empty());
        let body = self.rows.chunks(ROWS_AT_ONCE).flat_map(move |rows| {
            let mut lines = self.draw(rows, &widths, false);
            lines.pop();
            lines
        });
        let footer = footer.unwrap_or_default();
        let footer: Vec<_> = wrap(&footer, window.unwrap_or(WIDEST))
            .into_iter()
            .filter(|line| !line.is_empty())
            .map(str::to_owned)
            .collect();
        rule.into_iter().chain(header).chain(body).chain(end).chain(footer)
    }
}

#[cfg(test)]
mod tests {
    use crate::arrow::datatypes::{DataType, Field};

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

    #[test]
    fn a_long_value_keeps_every_character() {
        let mut grid = Grid::new(&Schema::new(["", "b"].map(|name| Field::new(name, DataType::Utf8, true)).to_vec()));
        let value = format!("   {}", "a".repeat(1_000_000));
        grid.extend(vec![vec![Some(String::new()), Some(value)]]);
        for (window, width) in [(Some(25), 25), (None, WIDEST + 1 + 2 * FRAME + 1)] {
            let lines: Vec<_> = grid.lines(window).collect();
            assert!(lines.iter().all(|line| line.len() == width));
            assert_eq!(lines.concat().matches('a').count(), 1_000_000);
        }
    }
}
