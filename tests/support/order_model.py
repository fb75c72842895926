"""The order as docs/formats.md describes it, written the slow and obvious way."""

MASK = 2**64 - 1
GAMMA = 0x9E3779B97F4A7C15


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def permuted(items, purpose, *parts):
    state = mix(purpose)
    for part in parts:
        state = mix((state + GAMMA & MASK) ^ part)
    keys = [mix(state + n * GAMMA & MASK) for n in range(1, 9)]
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
