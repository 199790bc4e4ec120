/* What the kernels that fold rows share. TEAM work items share a row, and a group holds several teams.
   The including file names the type Term, and defines `joined`. */

#define TEAM min(p.team, GROUP)

enum { SUM, MEAN, PROD, SUM_SQUARE, MINIMUM, MAXIMUM, L1, L2, LOG_SUM, LOG_SUM_EXP };
/* What a normalised row is divided by. */
enum { VARIANCE, DEVIATION, MEAN_SQUARE, LENGTH };

typedef struct {
    int number, member, spacing;
    bool exists;
    int4 start; /* In the source, gamma and beta. */
} Row;

HELPER Row find_row(const Sizes p) {
    int item = get_local_id(0), teams = GROUP / TEAM;
    Row row;
    /* Neighbouring work items read neighbouring values: of one row if it is contiguous, else of several. */
    row.number = get_group_id(0) * teams + (p.contiguous ? item / TEAM : item % teams);
    row.member = p.contiguous ? item % TEAM : item / teams;
    row.spacing = p.contiguous ? 1 : teams;
    row.exists = row.number < p.count;
    row.start = 0;
    uint index = row.number;
    UNROLL_IF_FIXED for (int axis = 0; axis < 8 && p.kept_size[axis] > 1; axis++)
        row.start += next_digit(&index, p.kept_size[axis]) *
            (int4)(p.kept_source[axis], p.kept_gamma[axis], p.kept_beta[axis], 0);
    return row;
}

HELPER int4 place_in(const Sizes p, Row row, uint index) {
    UNROLL_IF_FIXED for (int axis = 0; axis < 8 && p.folded_size[axis] > 1; axis++)
        row.start += next_digit(&index, p.folded_size[axis]) *
            (int4)(p.folded_source[axis], p.folded_gamma[axis], p.folded_beta[axis], 0);
    return row.start;
}

#define EACH_VALUE for (int at = row.member; row.exists && at < p.length; at += TEAM)
#define PLACE place_in(p, row, at)

HELPER Term joined(int kind, Term a, Term b);

/* Joins the terms of a team in pairs, and gives the result to each member. */
HELPER Term fold(const Sizes p, Row row, local Term *shared, int kind, Term own) {
    for (int apart = TEAM / 2; apart; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        shared[get_local_id(0)] = own;
        barrier(CLK_LOCAL_MEM_FENCE);
        own = joined(kind, own, shared[get_local_id(0) ^ apart * row.spacing]);
    }
    return own;
}
