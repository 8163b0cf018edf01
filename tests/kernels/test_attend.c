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

static void check_query(const struct attend_job *job, const struct attend_query *query, double tolerance)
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
        assert_true(fabs(query->out[i] - expected[i] / total) < tolerance);
}

static void check_problem(struct problem *p, double tolerance)
{
    size_t size = p->job.head_size;
    FOR_EACH_LEVEL (level) {
        kernels_get(level)->attend(&p->job);
        for (size_t i = 0; i < N_QUERIES; i++) {
            check_query(&p->job, &p->job.queries[i], tolerance);
            float again[MAX_FEW][MAX_SIZE];
            struct attend_job few = p->job;
            few.n_queries = min_size(1 + i % MAX_FEW, N_QUERIES - i);
            for (size_t j = 0; j < few.n_queries; j++) {
                few.queries[j] = p->job.queries[i + j];
                few.queries[j].out = again[j];
            }
            kernels_get(level)->attend(&few);
            for (size_t j = 0; j < few.n_queries; j++)
                assert_memory_equal(again[j], p->out[i + j], size * sizeof(float));
        }
    }
}

static void problem_free(struct problem *p)
{
    for (size_t i = 0; i < N_PAGES; i++)
        free(p->pages[i]);
    free(p->job.scratch);
}

/* A prompt's scores may be of rounded queries and keys, so their error grows with them. */
static void check(size_t size, size_t first_position, size_t window, float sharpness)
{
    static const enum quant_type types[] = { QUANT_F16, QUANT_Q8_0 };
    static struct problem p;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        problem_init(&p, types[i], size, first_position, window, sharpness);
        check_problem(&p, 1e-4);
        p.job.is_prompt = true;
        check_problem(&p, 1e-3 * sharpness);
        problem_free(&p);
    }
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

/* Integer sums are largest when all their terms are alike. */
static void equal_keys_and_values_of_any_size_work(void **state)
{
    (void)state;
    static const float magnitudes[] = { 0, 0x1p-20f, 1, -60000 };
    static struct problem p;
    problem_init(&p, QUANT_F16, 128, 300, SIZE_MAX, 1);
    p.job.is_prompt = true;
    for (size_t m = 0; m < COUNT_OF(magnitudes); m++) {
        float x[MAX_SIZE];
        for (size_t i = 0; i < MAX_SIZE; i++) {
            x[i] = magnitudes[m];
            for (size_t q = 0; q < N_QUERIES; q++)
                p.q[q][i] = (float)q * 1e-6f;
        }
        for (size_t position = 0; position < p.job.queries[N_QUERIES - 1].end; position++)
            for (enum kv_block block = KV_KEYS; block <= KV_VALUES; block++)
                kv_head_store(head_at(&p.job, position), block, position % KV_HEAD_TOKENS, x,
                              kernels_get(CPU_SCALAR));
        check_problem(&p, 1e-3 * fabsf(magnitudes[m]) + 1e-12);
    }
    problem_free(&p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(full_attention_is_right_alone_and_together),
        cmocka_unit_test(a_window_hides_earlier_positions),
        cmocka_unit_test(scores_beyond_the_range_of_exp_work),
        cmocka_unit_test(equal_keys_and_values_of_any_size_work),
    };
    return cmocka_run_group_tests(tests, announce_levels, NULL);
}
