"""The order as docs/formats.md describes it, written the slow and obvious way."""

from fractions import Fraction

MASK = 2**64 - 1
GAMMA = 0x9E3779B97F4A7C15


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def draws(count, purpose, *parts):
    state = mix(purpose)
    for part in parts:
        state = mix((state + GAMMA & MASK) ^ part)
    return [mix(state + n * GAMMA & MASK) for n in range(1, count + 1)]


def permuted(items, purpose, *parts):
    keys = draws(8, purpose, *parts)
    bits = max((len(items) - 1).bit_length(), 6)
    low_size, high_size = 2 ** (bits // 2), 2 ** (bits - bits // 2)

    def pick(index):
        high, low = divmod(index, low_size)
        for first, second in zip(keys[::2], keys[1::2], strict=True):
            high = (high + mix(low ^ first)) % high_size
            low = (low + mix(high ^ second)) % low_size
        index = high * low_size + low
        return items[index] if index < len(items) else pick(index)

    return [pick(index) for index in range(len(items))]


def epoch_order(sizes, shuffle, seed, epoch, runs=192, window=128):
    samples = list(range(sum(sizes)))
    if shuffle != "window":
        return permuted(samples, 1, seed, epoch) if shuffle else samples
    shards = [samples[sum(sizes[:n]) : sum(sizes[: n + 1])] for n in range(len(sizes))]
    line = [sample for shard in permuted(shards, 3, seed, epoch) for sample in shard]
    longer, used = len(samples) % runs, min(runs, len(samples))
    turns = permuted(range(longer), 6, seed, epoch, 0) + permuted(range(longer, used), 6, seed, epoch, longer)
    for run in range(used):
        length = len(samples[run::runs])
        own, line = line[:length], line[length:]
        windows = [own[start : start + window] for start in range(0, length, window)]
        samples[turns.index(run) :: runs] = [
            s for n, part in enumerate(windows) for s in permuted(part, 4, seed, epoch, run, n)
        ]
    return samples


def aspect_buckets(shapes, sizes, batch_size):
    """Each bucket's samples, with the size of its batches."""

    def nearest(height, width):
        factors = [(Fraction(h * width, w * height), Fraction(h * w, height * width)) for h, w in sizes]
        distances = [[max(factor, 1 / factor) for factor in pair] for pair in factors]
        return distances.index(min(distances))

    chosen = [nearest(*shape) for shape in shapes]
    return [
        ([n for n, own in enumerate(chosen) if own == bucket], batch_size) for bucket in range(len(sizes))
    ]


def length_buckets(lengths, budget, batch_size):
    rest, buckets = sorted(range(len(lengths)), key=lambda n: -lengths[n]), []
    while rest:
        longest, members = lengths[rest[0]], []
        size = min(budget // longest, batch_size) if longest else batch_size
        while rest and (16 * lengths[rest[0]] >= 15 * longest or len(members) % size):
            members.append(rest.pop(0))
        buckets.append((members, size))
    return buckets


def bucket_batches(buckets, shuffle, seed, epoch, drops=False):
    batches = []
    for number, (members, size) in enumerate(buckets):
        order = permuted(members, 18, seed, epoch, number) if shuffle else members
        cut = [order[start : start + size] for start in range(0, len(order), size)]
        batches += [batch for batch in cut if len(batch) == size or not drops]
    return permuted(batches, 17, seed, epoch) if shuffle else batches


def packed_rows(lengths, length, split, seed):
    """Each row as a list of (document, token)."""
    order = [n for n, own in enumerate(lengths) if own]
    for last, bits in zip(range(len(order) - 1, 0, -1), draws(len(order), 19, seed, 0), strict=False):
        other = bits * (last + 1) >> 64
        order[last], order[other] = order[other], order[last]
    if split:
        line = [(n, token) for n in order for token in range(lengths[n])]
        return [line[start : start + length] for start in range(0, len(line), length)]
    rows = []
    for n in sorted(order, key=lambda n: -lengths[n]):
        if (row := next((row for row in rows if len(row) + lengths[n] <= length), None)) is None:
            rows.append(row := [])
        row += [(n, token) for token in range(lengths[n])]
    return permuted(rows, 19, seed, 1)
