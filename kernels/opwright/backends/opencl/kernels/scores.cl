/* What the attention kernels share. A group takes QUERIES queries of one head through the keys that they may see, a
   block at a time, and keeps each query's largest score and total weight so far (an online softmax).
   `ranges` has the first key that each query may see, and one past the last. */

typedef struct {
    int item, head, top;
    int first_row, first_key; /* Of this head, among those of all heads. */
    int start, stop;          /* The keys that any of the queries sees. */
} Queries;

HELPER Queries find_queries(const Sizes p, global const int2 *ranges) {
    uint index = get_group_id(0), blocks = (p.queries + QUERIES - 1) / QUERIES;
    Queries it;
    /* Under a causal mask the last queries take longest, so they start first. */
    it.top = (blocks - 1 - next_digit(&index, blocks)) * QUERIES;
    it.first_row = index * p.queries, it.first_key = index / p.heads_per_key * p.keys;
    it.head = next_digit(&index, p.heads), it.item = index;
    it.start = ranges[it.top].x, it.stop = ranges[min(it.top + QUERIES, p.queries) - 1].y;
    return it;
}

/* A product after the scale, the softcap and the mask. */
HELPER float score_of(const Sizes p, global const MASK *mask, Queries it, int query, int key, float product) {
    float score = product * p.scale;
    if (p.capped) score = p.softcap * tanh(score / p.softcap);
    if (!p.masked) return score;
    int at = it.item * p.mask[0] + it.head * p.mask[1] + min(query, p.queries - 1) * p.mask[2];
    float entry = MASK_LOAD(mask[at + min(key, p.keys - 1) * p.mask[3]]);
    if (sizeof(MASK) == 1) return entry != 0 ? score : -INFINITY;
    return entry == -INFINITY ? entry : score + entry;
}

/* What is subtracted from the scores: their peak, unless all are hidden. */
#define baseline(peak) ((peak) == -INFINITY ? 0.0f : (peak))

/* The factor that turns a query's weighted sums into its output. It also writes the log-sum-exp, if there is one. */
HELPER float finish_query(const Sizes p, global const SINK *sinks, global float *log_sum_exp, Queries it, int query,
                          float peak, float total, bool writes) {
    float sink = sinks ? SINK_LOAD(sinks[it.head]) : -INFINITY, highest = baseline(fmax(peak, sink));
    float kept = exp(peak - highest), all = total * kept + exp(sink - highest);
    if (log_sum_exp && writes) log_sum_exp[it.first_row + query] = highest + log(all);
    return all == 0 ? p.without_keys : kept / all;
}
