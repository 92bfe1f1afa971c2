//! Counter-based randomness: a number is a function of a key and a position, never of the order of the draws.
//!
//! `shaders/prelude.wgsl` holds the same functions, so that both back ends draw the same numbers.

/// The number of values that each of a key's [operands](Key::operands) can have.
pub(crate) const KEY_RANGE: u32 = 1 << 23;

/// Names an independent stream of random numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key(pub [u32; 2]);

impl Key {
    /// The root key, from which all of a run's keys are derived.
    pub fn new(seed: u64) -> Self {
        Self(halves(seed))
    }

    /// Derives an independent key from this key and a number.
    pub fn at(self, index: u64) -> Self {
        Self(threefry(self.0, halves(index)))
    }

    /// Derives an independent key from this key and a name.
    pub fn named(self, purpose: &str) -> Self {
        purpose.bytes().fold(self.at(purpose.len() as u64), |key, byte| key.at(byte.into()))
    }

    /// The key as 64 random bits.
    pub fn bits(self) -> u64 {
        u64::from(self.0[0]) | u64::from(self.0[1]) << 32
    }

    /// A hash of the key as a whole number and a fraction, with which a program can key a row's random numbers.
    pub fn operands(self) -> [f32; 2] {
        let [whole, fraction] = self.at(0).0.map(|word| (word % KEY_RANGE) as f32);
        [whole, (fraction + 0.5) / KEY_RANGE as f32]
    }

    /// The uniform number at this row and stream. It lies strictly between 0 and 1.
    #[inline(always)]
    pub fn uniform(self, row: u32, stream: u32) -> f32 {
        ((threefry(self.0, [row, stream])[0] >> 9) as i32 as f32 + 0.5) * (1.0 / 8_388_608.0)
    }

    /// The standard normal number at this row.
    pub fn normal(self, row: u32) -> f32 {
        (-2.0 * self.uniform(row, 0).ln()).sqrt() * (std::f32::consts::TAU * self.uniform(row, 1)).cos()
    }

    /// Applies [`Key::scramble`] to an already scrambled index until it is below `count`, which keeps the map one to
    /// one.
    ///
    /// `scramble` followed by `cycle_walk` shuffles `0..count` without a table, so a shader can do it too.
    #[inline(always)]
    pub(crate) fn cycle_walk(self, mut index: u32, count: u32) -> u32 {
        while index >= count {
            index = self.scramble(index, shuffle_bits(count));
        }
        index
    }

    /// A permutation of the `bits`-bit numbers: a Feistel network whose halves may differ by a bit.
    #[inline(always)]
    pub(crate) fn scramble(self, index: u32, bits: u32) -> u32 {
        let low_bits = bits / 2;
        let (low_mask, high_mask) = ((1 << low_bits) - 1, (1 << (bits - low_bits)) - 1);
        let (mut low, mut high) = (index & low_mask, index >> low_bits);
        for round in 0..4u32 {
            let salt = round.wrapping_mul(0x9e37_79b9);
            low = low.wrapping_add(mix(high ^ self.0[0].wrapping_add(salt))) & low_mask;
            high = high.wrapping_add(mix(low ^ self.0[1].wrapping_add(salt))) & high_mask;
        }
        high << low_bits | low
    }
}

/// The number of bits that [`Key::scramble`] permutes to shuffle `count` items. It is at least 4, since the Feistel
/// network mixes poorly with fewer.
pub(crate) fn shuffle_bits(count: u32) -> u32 {
    count.next_power_of_two().trailing_zeros().max(4)
}

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// An integer hash: the round function of [`Key::scramble`].
#[inline(always)]
fn mix(mut x: u32) -> u32 {
    x = (x ^ x >> 16).wrapping_mul(0x7feb_352d);
    x = (x ^ x >> 15).wrapping_mul(0x846c_a68b);
    x ^ x >> 16
}

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011). It needs no 64-bit arithmetic, which WGSL lacks.
#[inline(always)]
fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    #[inline(always)]
    fn rounds([mut a, mut b]: [u32; 2], rotations: [u32; 4], key: [u32; 2], count: u32) -> [u32; 2] {
        for rotation in rotations {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        [a.wrapping_add(key[0]), b.wrapping_add(key[1]).wrapping_add(count)]
    }
    const ODD: [u32; 4] = [13, 15, 26, 6];
    const EVEN: [u32; 4] = [17, 29, 16, 24];
    let [k0, k1] = key;
    let k2 = k0 ^ k1 ^ 0x1bd1_1bda;
    let x = [counter[0].wrapping_add(k0), counter[1].wrapping_add(k1)];
    let x = rounds(x, ODD, [k1, k2], 1);
    let x = rounds(x, EVEN, [k2, k0], 2);
    let x = rounds(x, ODD, [k0, k1], 3);
    let x = rounds(x, EVEN, [k1, k2], 4);
    rounds(x, ODD, [k2, k0], 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffle(key: Key, index: u32, count: u32) -> u32 {
        key.cycle_walk(key.scramble(index, shuffle_bits(count)), count)
    }

    #[test]
    fn threefry_gives_the_published_answers() {
        assert_eq!(threefry([0, 0], [0, 0]), [0x6b20_0159, 0x99ba_4efe]);
        assert_eq!(threefry([u32::MAX; 2], [u32::MAX; 2]), [0x1cb9_96fc, 0xbb00_2be7]);
    }

    #[test]
    fn a_shuffle_is_a_permutation() {
        for count in [1, 2, 3, 16, 17, 100, 1000, 4097] {
            let mut places: Vec<_> = (0..count).map(|index| shuffle(Key::new(7).at(1), index, count)).collect();
            places.sort_unstable();
            assert!(places.into_iter().eq(0..count));
        }
    }

    #[test]
    fn a_shuffle_sends_pairs_everywhere_equally_often() {
        let mut seen = [[0u32; 10]; 10];
        for trial in 0..90_000 {
            let key = Key::new(1).at(trial);
            seen[shuffle(key, 0, 10) as usize][shuffle(key, 1, 10) as usize] += 1;
        }
        for (first, row) in seen.iter().enumerate() {
            for (second, &count) in row.iter().enumerate() {
                assert!(first == second || count.abs_diff(1000) < 150, "{seen:?}");
            }
        }
    }
}
