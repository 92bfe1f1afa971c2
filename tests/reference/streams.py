"""The random numbers of Sandlot's learner, so that a reference can draw the same minibatches and the same noise."""

import math

WORD = 0xFFFF_FFFF
Key = tuple[int, int]


def at(key: Key, index: int) -> Key:
    """The stream with this number under a key: Threefry-2x32, with 20 rounds."""
    keys = [*key, key[0] ^ key[1] ^ 0x1BD1_1BDA]
    a, b = (index + keys[0]) & WORD, ((index >> 32) + keys[1]) & WORD
    for group in range(1, 6):
        for rotation in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = (a + b) & WORD
            b = ((b << rotation | b >> (32 - rotation)) & WORD) ^ a
        a, b = (a + keys[group % 3]) & WORD, (b + keys[(group + 1) % 3] + group) & WORD
    return a, b


def mix(x: int) -> int:
    """Scrambles a word."""
    x = (x ^ x >> 16) * 0x7FEB_352D & WORD
    x = (x ^ x >> 15) * 0x846C_A68B & WORD
    return x ^ x >> 16


def normal(earlier_passes: int, rows: int, width: int) -> list[list[float]]:
    """The first normal numbers that a program draws, in the first update of a learner whose key is 0."""
    key = at(at(at((0, 0), 0), earlier_passes), 0)

    def number(row: int, entry: int) -> float:
        first, second = (((at(key, row | stream << 32)[0] >> 9) + 0.5) / 2**23 for stream in (entry, width + entry))
        return math.sqrt(-2 * math.log(first)) * math.cos(math.tau * (second - 0.5))

    return [[number(row, entry) for entry in range(width)] for row in range(rows)]


def order(earlier_passes: int, count: int, update: int = 0) -> list[int]:
    """The rows of one pass in an update of a learner whose key is 0."""
    key = at(at(at((0, 0), update), earlier_passes), 1)
    bits = max(4, (count - 1).bit_length())
    low_size, high_size = 1 << bits // 2, 1 << (bits - bits // 2)

    def place(index: int) -> int:
        high, low = divmod(index, low_size)
        for salt in range(0, 4 * 0x9E37_79B9, 0x9E37_79B9):
            low = (low + mix(high ^ (key[0] + salt) & WORD)) % low_size
            high = (high + mix(low ^ (key[1] + salt) & WORD)) % high_size
        index = high * low_size + low
        return index if index < count else place(index)

    return [place(index) for index in range(count)]
