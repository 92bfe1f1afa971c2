//! A board of Connect Four, as a bit for each cell.

pub const ROWS: usize = 6;
pub const COLUMNS: usize = 7;

/// A spare bit tops each column, so that no line runs from one into the next.
const STRIDE: usize = ROWS + 1;

/// Rows count from the bottom.
pub fn cell(row: usize, column: usize) -> u64 {
    1 << (column * STRIDE + row)
}

/// Where a disc would land; nowhere, if the column is full.
pub fn landing(taken: u64, column: usize) -> Option<u64> {
    (0..ROWS).map(|row| cell(row, column)).find(|cell| taken & cell == 0)
}

pub fn has_four(discs: u64) -> bool {
    [1, STRIDE - 1, STRIDE, STRIDE + 1].into_iter().any(|step| {
        let pairs = discs & discs >> step;
        pairs & pairs >> (2 * step) != 0
    })
}
