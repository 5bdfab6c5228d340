//! Rows in aligned columns.

pub fn table<const N: usize>(rows: &[[String; N]], separator: &str) -> String {
    columns(rows, separator)
}

/// Every row has as many cells as the first.
pub fn columns<Row: AsRef<[String]>>(rows: &[Row], separator: &str) -> String {
    let width = |column: usize| rows.iter().map(|row| row.as_ref()[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, |first| first.as_ref().len())).map(width).collect();
    let line = |row: &Row| {
        let pad = |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width - cell.chars().count());
        row.as_ref().iter().zip(&widths).map(pad).collect::<Vec<_>>().join(separator).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
