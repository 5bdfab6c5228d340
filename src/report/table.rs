//! Rows in aligned columns.

/// Every row has as many cells as the first.
pub fn table<const N: usize>(rows: &[[String; N]], separator: &str) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width - cell.chars().count());
        row.iter().zip(widths).map(pad).collect::<Vec<_>>().join(separator).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
