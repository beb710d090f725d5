//! Telling well-known binary from other bytes. One malformed geometry would keep DuckDB from reading its file.

use super::limits::TYPE_DEPTH;

pub fn is_valid(mut bytes: &[u8]) -> bool {
    skip_geometry(&mut bytes, 0).is_some() && bytes.is_empty()
}

fn skip_geometry(bytes: &mut &[u8], depth: usize) -> Option<()> {
    let order = *bytes.split_off_first().filter(|order| **order <= 1 && depth < TYPE_DEPTH)?;
    let number = |bytes: &mut &[u8]| {
        let four = bytes.split_off(..4)?.try_into().ok()?;
        Some(if order == 1 { u32::from_le_bytes(four) } else { u32::from_be_bytes(four) } as usize)
    };
    let code = number(bytes)?;
    // The thousands say whether points have a height, a measure or both.
    let point_bytes: usize = *[16, 24, 24, 32].get(code / 1000)?;
    let skip_points = |bytes: &mut &[u8]| {
        let count = number(bytes)?;
        bytes.split_off(..point_bytes.checked_mul(count)?).map(drop)
    };
    match code % 1000 {
        1 => bytes.split_off(..point_bytes).map(drop),
        2 => skip_points(bytes),
        3 => (0..number(bytes)?).try_for_each(|_| skip_points(bytes)),
        4..=7 => (0..number(bytes)?).try_for_each(|_| skip_geometry(bytes, depth + 1)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_geometry_has_exactly_its_bytes() {
        let point = [&[1, 1, 0, 0, 0][..], &[0; 16]].concat();
        let collection = [&[0, 0, 0, 0, 7, 0, 0, 0, 2][..], &point, &point].concat();
        assert!(is_valid(&point) && is_valid(&collection));
        assert!((0..collection.len()).all(|length| !is_valid(&collection[..length])));
        assert!(!is_valid(&[&point[..], &[0]].concat()) && !is_valid(b"POINT(1 2)"));
    }
}
