/* Every level's attention against a plain softmax in double. Whatever no query sees is NaN, or not there. */
#include <math.h>

#include "tests/kernels/levels.h"

#define N_PAGES 12
#define N_QUERIES 27 /* enough for every level to convert its strips */
#define MAX_FEW 10   /* every shape in place, with whole and partial sets of queries */
#define MAX_SIZE 160
#define HEAD_OFFSET 192

struct problem {
    struct attend_job job;
    uint8_t *pages[N_PAGES];
    float q[N_QUERIES][MAX_SIZE], out[N_QUERIES][MAX_SIZE];
};

static struct kv_head head_at(const struct attend_job *job, size_t position)
{
    return (struct kv_head){ job->pages[position / KV_HEAD_TOKENS] + HEAD_OFFSET, job->type, job->head_size };
}

static double read_back(const struct attend_job *job, enum kv_block block, size_t position, size_t i)
{
    return kv_head_read(head_at(job, position), block, position % KV_HEAD_TOKENS, i);
}

/* What comes back is within half a step of its type. */
static void store_random(const struct attend_job *job, enum kv_block block, size_t position)
{
    float x[MAX_SIZE];
    fill_random(x, job->head_size, 1);
    kv_head_store(head_at(job, position), block, position % KV_HEAD_TOKENS, x, kernels_get(CPU_SCALAR));
    for (size_t i = 0; i < job->head_size; i++)
        assert_true(fabs(read_back(job, block, position, i) - x[i]) <
                    (job->type == QUANT_F16 ? 2.5e-4 : 4e-3));
}

static void problem_init(struct problem *p, enum quant_type type, size_t size, size_t first_position,
                         size_t window, float sharpness)
{
    *p = (struct problem){ .job = { p->pages, HEAD_OFFSET, type, size, .n_queries = N_QUERIES } };
    p->job.scratch = poisoned(MATMUL_PANEL_BYTES);
    for (size_t i = 0; i < N_QUERIES; i++) {
        size_t end = first_position + i / 2 + 1;
        fill_random(p->q[i], size, sharpness);
        p->job.queries[i] = (struct attend_query){ p->q[i], p->out[i], end > window ? end - window : 0, end };
    }
    for (size_t position = p->job.queries[0].begin; position < p->job.queries[N_QUERIES - 1].end;
         position++) {
        uint8_t **page = &p->pages[position / KV_HEAD_TOKENS];
        if (!*page)
            *page = poisoned(HEAD_OFFSET + 2 * kv_block_bytes(type, size));
        store_random(&p->job, KV_KEYS, position);
        store_random(&p->job, KV_VALUES, position);
    }
}

static void check_query(const struct attend_job *job, const struct attend_query *query)
{
    double total = 0, expected[MAX_SIZE] = { 0 };
    for (size_t position = query->begin; position < query->end; position++) {
        double score = 0;
        for (size_t i = 0; i < job->head_size; i++)
            score += (double)query->q[i] * read_back(job, KV_KEYS, position, i);
        total += exp(score);
        for (size_t i = 0; i < job->head_size; i++)
            expected[i] += exp(score) * read_back(job, KV_VALUES, position, i);
    }
    for (size_t i = 0; i < job->head_size; i++)
        assert_true(fabs(query->out[i] - expected[i] / total) < 1e-4);
}

static void check_type(enum quant_type type, size_t size, size_t first_position, size_t window,
                       float sharpness)
{
    static struct problem p;
    problem_init(&p, type, size, first_position, window, sharpness);
    FOR_EACH_LEVEL (level) {
        kernels_get(level)->attend(&p.job);
        for (size_t i = 0; i < N_QUERIES; i++) {
            check_query(&p.job, &p.job.queries[i]);
            float again[MAX_FEW][MAX_SIZE];
            struct attend_job few = p.job;
            few.n_queries = min_size(1 + i % MAX_FEW, N_QUERIES - i);
            for (size_t j = 0; j < few.n_queries; j++) {
                few.queries[j] = p.job.queries[i + j];
                few.queries[j].out = again[j];
            }
            kernels_get(level)->attend(&few);
            for (size_t j = 0; j < few.n_queries; j++)
                assert_memory_equal(again[j], p.out[i + j], size * sizeof(float));
        }
    }
    for (size_t i = 0; i < N_PAGES; i++)
        free(p.pages[i]);
    free(p.job.scratch);
}

static void check(size_t size, size_t first_position, size_t window, float sharpness)
{
    check_type(QUANT_F16, size, first_position, window, sharpness);
    check_type(QUANT_Q8_0, size, first_position, window, sharpness);
}

static void full_attention_is_right_alone_and_together(void **state)
{
    (void)state;
    static const size_t sizes[] = { 6, 16, 24, 64, 80, 160 };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check(sizes[i], 0, SIZE_MAX, 1);
        check(sizes[i], 251, SIZE_MAX, 1);
    }
}

static void a_window_hides_earlier_positions(void **state)
{
    (void)state;
    static const size_t windows[] = { 1, 5, 32, 100, 200 };
    for (size_t i = 0; i < COUNT_OF(windows); i++)
        for (size_t position = 120; position < 360; position += 53)
            check(64, position, windows[i], 1);
}

static void scores_beyond_the_range_of_exp_work(void **state)
{
    (void)state;
    check(64, 300, SIZE_MAX, 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(full_attention_is_right_alone_and_together),
        cmocka_unit_test(a_window_hides_earlier_positions),
        cmocka_unit_test(scores_beyond_the_range_of_exp_work),
    };
    return cmocka_run_group_tests(tests, announce_levels, NULL);
}
