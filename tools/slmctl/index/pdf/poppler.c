/* Each page is drawn once, on a tiny surface. That makes Poppler find its characters, while an observer of
 * the surface notes the straight lines, which Poppler has no call for. */
#include "tools/slmctl/index/pdf/poppler.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poppler.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/utf8.h"
#include "base/util.h"
#include "tools/slmctl/alloc.h"

#define LIBRARY "libpoppler-glib.so.8"
#define SURFACE_PIXELS 64
#define STEPS_PER_POINT 2 /* Poppler moves a line to the nearest step */
#define MAX_RULE_POINTS 3 /* a thicker bar is shading */

/* clang-format off */
#define FOR_FUNCTIONS(X) \
    X(poppler_document_new_from_file) X(poppler_document_get_n_pages) X(poppler_document_get_page) \
    X(poppler_error_quark) X(poppler_page_get_size) X(poppler_page_render) X(poppler_page_get_text) \
    X(poppler_page_get_text_layout) X(poppler_page_get_text_attributes) X(poppler_page_free_text_attributes) \
    X(poppler_page_get_annot_mapping) X(poppler_page_free_annot_mapping) X(poppler_annot_get_annot_type) \
    X(poppler_annot_text_markup_get_quadrilaterals) X(g_filename_to_uri) X(g_free) X(g_array_unref) \
    X(g_log_set_default_handler) \
    X(g_object_unref) X(cairo_image_surface_create) X(cairo_surface_create_observer) X(cairo_create) \
    X(cairo_surface_observer_add_fill_callback) X(cairo_surface_observer_add_stroke_callback) \
    X(cairo_surface_set_device_scale) X(cairo_scale) \
    X(cairo_copy_path) X(cairo_user_to_device) X(cairo_path_destroy) X(cairo_destroy) X(cairo_surface_destroy)
#define DECLARE(name) __typeof__(name) *(name);
#define LOAD(name) lib.name = load(handle, #name);
/* clang-format on */

static struct {
    FOR_FUNCTIONS(DECLARE)
    bool lacks_function;
} lib;

struct drawing {
    FILE *marks;
    cairo_t *cairo;
};

static void *load(void *handle, const char *name)
{
    void *function = dlsym(handle, name);
    lib.lacks_function |= !function;
    return function;
}

static int load_library(struct error *err)
{
    void *handle = dlopen(LIBRARY, RTLD_LAZY);
    if (handle) {
        FOR_FUNCTIONS(LOAD)
    }
    if (!handle || lib.lacks_function)
        return error_set(err, ERR_UNSUPPORTED,
                         "reading a PDF needs " LIBRARY " (apt install libpoppler-glib8)");
    return 0;
}

static struct box box_of(double x1, double y1, double x2, double y2)
{
    return (struct box){ (float)fmin(x1, x2), (float)fmin(y1, y2), (float)fmax(x1, x2), (float)fmax(y1, y2) };
}

static void send_mark(FILE *marks, struct mark mark)
{
    if (isfinite(mark.box.left + mark.box.top + mark.box.right + mark.box.bottom + mark.size) &&
        fwrite(&mark, sizeof mark, 1, marks) != 1)
        _exit(EXIT_FAILURE);
}

static void send_if_rule(const struct drawing *drawing, struct box box, float max_thickness)
{
    float width = box.right - box.left, height = box.bottom - box.top;
    if (fminf(width, height) > max_thickness || fmaxf(width, height) <= max_thickness)
        return;
    if (width > height)
        box.top = box.bottom = box.top + height / 2;
    else
        box.left = box.right = box.left + width / 2;
    send_mark(drawing->marks, (struct mark){ .kind = MARK_RULE, .box = box });
}

/* A rule is a straight piece of a stroke, or a thin shape that is filled. */
static void send_rules(const struct drawing *drawing, bool is_filled)
{
    cairo_path_t *path = lib.cairo_copy_path(drawing->cairo);
    struct box shape = { 0 };
    double start_x = 0, start_y = 0, last_x = 0, last_y = 0;
    for (int i = 0; i < path->num_data; i += path->data[i].header.length) {
        const cairo_path_data_t *step = &path->data[i];
        cairo_path_data_type_t type = step->header.type;
        double x = start_x, y = start_y;
        if (type != CAIRO_PATH_CLOSE_PATH) {
            x = step[step->header.length - 1].point.x;
            y = step[step->header.length - 1].point.y;
            lib.cairo_user_to_device(drawing->cairo, &x, &y);
            x /= STEPS_PER_POINT;
            y /= STEPS_PER_POINT;
        }
        if (type == CAIRO_PATH_MOVE_TO) {
            if (is_filled)
                send_if_rule(drawing, shape, MAX_RULE_POINTS);
            shape = box_of(start_x = x, start_y = y, x, y);
        } else if (!is_filled && type != CAIRO_PATH_CURVE_TO) {
            send_if_rule(drawing, box_of(last_x, last_y, x, y), 1);
        }
        shape = box_of(fmin(shape.left, x), fmin(shape.top, y), fmax(shape.right, x), fmax(shape.bottom, y));
        last_x = x;
        last_y = y;
    }
    if (is_filled)
        send_if_rule(drawing, shape, MAX_RULE_POINTS);
    lib.cairo_path_destroy(path);
}

static void on_fill(cairo_surface_t *observer, cairo_surface_t *target, void *drawing)
{
    (void)observer, (void)target;
    send_rules(drawing, true);
}

static void on_stroke(cairo_surface_t *observer, cairo_surface_t *target, void *drawing)
{
    (void)observer, (void)target;
    send_rules(drawing, false);
}

static void draw_page(FILE *marks, PopplerPage *page, double longer_side)
{
    cairo_surface_t *image = lib.cairo_image_surface_create(CAIRO_FORMAT_A8, SURFACE_PIXELS, SURFACE_PIXELS);
    cairo_surface_t *observer = lib.cairo_surface_create_observer(image, CAIRO_SURFACE_OBSERVER_NORMAL);
    double pixels_per_step = SURFACE_PIXELS / (STEPS_PER_POINT * fmax(longer_side, 1));
    lib.cairo_surface_set_device_scale(observer, pixels_per_step, pixels_per_step);
    struct drawing drawing = { marks, lib.cairo_create(observer) };
    lib.cairo_surface_observer_add_fill_callback(observer, on_fill, &drawing);
    lib.cairo_surface_observer_add_stroke_callback(observer, on_stroke, &drawing);
    lib.cairo_scale(drawing.cairo, STEPS_PER_POINT, STEPS_PER_POINT);
    lib.poppler_page_render(page, drawing.cairo);
    lib.cairo_destroy(drawing.cairo);
    lib.cairo_surface_destroy(observer);
    lib.cairo_surface_destroy(image);
}

/* A font tells no more than its name. */
static unsigned traits_of(const char *font_name)
{
    static const struct {
        const char *part;
        unsigned trait;
    } parts[] = {
        { "bold", FONT_BOLD }, { "black", FONT_BOLD },    { "heavy", FONT_BOLD },
        { "demi", FONT_BOLD }, { "-medi", FONT_BOLD },    { "-bd", FONT_BOLD },
        { "cmbx", FONT_BOLD }, { "symbol", FONT_SYMBOL }, { "wingdings", FONT_DINGBATS },
    };
    unsigned traits = 0;
    for (size_t i = 0; font_name && i < COUNT_OF(parts); i++)
        traits |= strcasestr(font_name, parts[i].part) ? parts[i].trait : 0;
    return traits;
}

/* Poppler gives a box for each character of the text, and a font for each run of them. False if text and
 * boxes do not pair up. */
static bool send_characters(FILE *marks, PopplerPage *page)
{
    PopplerRectangle *boxes = NULL;
    guint n_boxes = 0;
    char *text = lib.poppler_page_get_text(page);
    lib.poppler_page_get_text_layout(page, &boxes, &n_boxes);
    GList *runs = lib.poppler_page_get_text_attributes(page), *run = runs;
    struct mark mark = { .kind = MARK_CHARACTER };
    struct slice rest = slice_of(text ? text : "");
    guint i = 0;
    for (; i < n_boxes && rest.n_bytes > 0; i++) {
        for (; run && ((PopplerTextAttributes *)run->data)->start_index <= (gint)i; run = run->next) {
            const PopplerTextAttributes *font = run->data;
            mark.size = (float)font->font_size;
            mark.font_traits = traits_of(font->font_name);
        }
        size_t n_bytes = min_size(utf8_char_bytes(rest.text[0]), rest.n_bytes);
        mark.code = utf8_valid_bytes(rest.text, n_bytes) == n_bytes ? (uint32_t)utf8_decode(rest.text) : 0;
        mark.box = box_of(boxes[i].x1, boxes[i].y1, boxes[i].x2, boxes[i].y2);
        send_mark(marks, mark);
        rest = slice_from(rest, n_bytes);
    }
    bool is_paired = n_boxes - i <= 1 && strspn(rest.text, "\n") == rest.n_bytes;
    lib.poppler_page_free_text_attributes(runs);
    lib.g_free(boxes);
    lib.g_free(text);
    return is_paired;
}

static void send_strikes(FILE *marks, PopplerPage *page, double height)
{
    GList *annotations = lib.poppler_page_get_annot_mapping(page);
    for (GList *item = annotations; item; item = item->next) {
        PopplerAnnot *annotation = ((PopplerAnnotMapping *)item->data)->annot;
        if (lib.poppler_annot_get_annot_type(annotation) != POPPLER_ANNOT_STRIKE_OUT)
            continue;
        GArray *areas =
            lib.poppler_annot_text_markup_get_quadrilaterals((PopplerAnnotTextMarkup *)annotation);
        for (guint i = 0; i < areas->len; i++) {
            const PopplerQuadrilateral *q = &g_array_index(areas, PopplerQuadrilateral, i);
            struct box box = box_of(q->p1.x, height - q->p1.y, q->p2.x, height - q->p3.y);
            send_mark(marks, (struct mark){ .kind = MARK_STRIKE, .box = box });
        }
        lib.g_array_unref(areas);
    }
    lib.poppler_page_free_annot_mapping(annotations);
}

static void on_log(const char *domain, GLogLevelFlags level, const char *message, void *marks)
{
    (void)domain, (void)level;
    if (strstr(message, "error"))
        send_mark(marks, (struct mark){ .kind = MARK_DAMAGE });
}

/* What is left open ends with the process. */
static int send_document(FILE *marks, const char *path, struct error *err)
{
    GError *failure = NULL;
    lib.g_log_set_default_handler(on_log, marks);
    char *uri = lib.g_filename_to_uri(path, NULL, &failure);
    PopplerDocument *document = uri ? lib.poppler_document_new_from_file(uri, NULL, &failure) : NULL;
    if (!document && failure->domain == lib.poppler_error_quark() && failure->code == POPPLER_ERROR_ENCRYPTED)
        return error_set(err, ERR_UNSUPPORTED, "this PDF is encrypted; save a copy without its protection");
    if (!document)
        return error_set(err, ERR_INVALID, "this is a broken PDF (Poppler: %s)", failure->message);
    for (int i = 0, n_pages = lib.poppler_document_get_n_pages(document); i < n_pages; i++) {
        PopplerPage *page = lib.poppler_document_get_page(document, i);
        if (!page)
            return error_set(err, ERR_INVALID, "this is a broken PDF: its page %d cannot be read", i + 1);
        double width, height;
        lib.poppler_page_get_size(page, &width, &height);
        draw_page(marks, page, fmax(width, height));
        if (!send_characters(marks, page))
            send_mark(marks, (struct mark){ .kind = MARK_DAMAGE });
        send_strikes(marks, page, height);
        send_mark(marks, (struct mark){ .kind = MARK_PAGE_END,
                                        .box = box_of(0, 0, width, height),
                                        .code = (uint32_t)n_pages });
        lib.g_object_unref(page);
    }
    return 0;
}

static _Noreturn void run_child(int fd, const char *path, struct error *failure)
{
    /* The parent's handlers would remove its unfinished index. */
    for (int number = 1; number < SIGRTMIN; number++)
        if (signal(number, SIG_DFL) == SIG_IGN)
            signal(number, SIG_IGN);
    FILE *marks = fdopen(fd, "wb");
    bool is_done =
        marks && load_library(failure) == 0 && send_document(marks, path, failure) == 0 && fflush(marks) == 0;
    _exit(is_done ? EXIT_SUCCESS : EXIT_FAILURE);
}

int poppler_open(struct poppler *poppler, const char *path, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, ERR_IO, "cannot start Poppler: %s", strerror(errno));
    poppler->marks = alloc_check(fdopen(ends[0], "rb"));
    poppler->failure = mmap(NULL, sizeof *err, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    poppler->pid = poppler->failure == MAP_FAILED ? -1 : fork();
    if (poppler->pid == 0) {
        close(ends[0]);
        run_child(ends[1], path, poppler->failure);
    }
    if (poppler->pid < 0) {
        error_format(err, ERR_IO, "cannot start Poppler: %s", strerror(errno));
        fclose(poppler->marks);
        munmap(poppler->failure, sizeof *err);
    }
    close(ends[1]);
    return poppler->pid < 0 ? -1 : 0;
}

bool poppler_next(struct poppler *poppler, struct mark *mark)
{
    return fread(mark, sizeof *mark, 1, poppler->marks) == 1;
}

int poppler_close(struct poppler *poppler, struct error *err)
{
    int status = -1;
    fclose(poppler->marks);
    waitpid(poppler->pid, &status, 0);
    if (poppler->failure->code != ERR_NONE)
        *err = *poppler->failure;
    else if (status != 0)
        error_format(err, ERR_INVALID, "Poppler stopped before the end of this PDF (%s)",
                     WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it failed");
    munmap(poppler->failure, sizeof *err);
    return status != 0 ? -1 : 0;
}
