/* Merger: a loser tree over sorted sources of blocks, with offset-value codes.
 *
 * A line's code says where it first differs from the line that last beat it, and its symbol
 * there. Most matches are settled by comparing two codes, however long a prefix the lines
 * share, and a code of zero marks a repeat. */
#include "native.h"

typedef unsigned __int128 Code;
#define EXHAUSTED (~(Code)0)

enum { BATCH = 32 };

typedef struct { Code code; Span line, rank; uint64_t count; } Item; /* rank: the bytes that are compared */

/* Lines are coded a batch at a time, so that finding them does not hold up the matches. */
typedef struct {
    Item *item, *stop;
    PyObject *blocks, *block;
    const byte *at, *end, *counts, *counts_end;
    Bytes ranks[2]; /* under -k, those of this batch and the last */
    int turn;
    Item items[BATCH];
} Source;

typedef struct { Code code; size_t source; } Node;

typedef struct {
    PyObject_HEAD
    Order order;
    Source *sources;
    Node *tree; /* [0] is the winner, the others are losers */
    size_t count;
    Block block;
    PyThreadState *thread;
} Merger;

static Code code_at(Span rank, size_t shared) {
    size_t word = shared / SYMBOL;
    return (Code)(UINT32_MAX - word) << 64 | symbol(rank.at + word * SYMBOL, rank.size - word * SYMBOL);
}

static size_t shared_by(Span a, Span b, size_t from) {
    return shared_prefix(a.at, b.at, from, a.size < b.size ? a.size : b.size);
}

/* Loads the next block that has lines, or none at the end. Needs the interpreter's lock. */
static bool refill(Source *source) {
    while ((source->block = PyIter_Next(source->blocks))) {
        Py_ssize_t size, counts_size;
        PyObject *part;
        if (!PyArg_ParseTuple(source->block, "y#y#O", &source->at, &size, &source->counts, &counts_size, &part))
            return false;
        source->end = source->at + size;
        source->counts_end = source->counts + counts_size;
        if (size) return true;
        Py_CLEAR(source->block);
    }
    return !PyErr_Occurred();
}

static bool add_sort_keys(const Order *order, Source *source) {
    Bytes *ranks = &source->ranks[source->turn ^= 1];
    ranks->size = 0;
    for (Item *item = source->items; item < source->stop; item++) {
        size_t start = ranks->size;
        append_sort_key(ranks, order, item->line);
        append(ranks, item->line.at, item->line.size);
        item->rank.size = ranks->size - start;
    }
    if (ranks->failed) return false;
    const byte *at = ranks->at;
    for (Item *item = source->items; item < source->stop; at += item++->rank.size) item->rank.at = at;
    return true;
}

static bool load_batch(const Order *order, Source *source) {
    Span last = source->stop ? source->stop[-1].rank : (Span){NULL, 0};
    const byte *start = source->at, *at = start;
    Item *item = source->item = source->items;
    for (; item < source->items + BATCH && at < source->end; item++) {
        item->rank = item->line = take_line(&at, source->end);
        item->count = take_count(&source->counts, source->counts_end);
    }
    source->stop = item, source->at = at;
    for (ptrdiff_t ahead = 0; ahead < at - start && ahead < source->end - at && ahead < 4096; ahead += 64)
        __builtin_prefetch(at + ahead, 0, 2);
    if (order->sort_keys && !add_sort_keys(order, source)) return false;
    for (item = source->items; item < source->stop; last = item++->rank) {
        size_t shared = shared_by(last, item->rank, 0);
        bool repeats = last.at && shared == item->rank.size && shared == last.size;
        item->code = repeats ? 0 : code_at(item->rank, shared);
    }
    return true;
}

/* For a source whose batch is used up. Needs the interpreter's lock. */
static bool load_block(const Order *order, Source *source) {
    PyObject *spent = source->block; /* holds the last line, which the next code is relative to */
    bool ok = refill(source);
    if (ok && source->block && !load_batch(order, source)) PyErr_NoMemory(), ok = false;
    if (!source->block) (source->item = source->items)->code = EXHAUSTED;
    Py_XDECREF(spent);
    return ok;
}

static bool load_more(Merger *self, Source *source) {
    bool in_block = source->at < source->end;
    if (in_block && load_batch(&self->order, source)) return true;
    PyEval_RestoreThread(self->thread);
    bool ok = in_block ? (PyErr_NoMemory(), false) : load_block(&self->order, source);
    self->thread = PyEval_SaveThread();
    return ok;
}

/* For two lines with one code: says whether `a` wins, and gives the loser its code against the winner. */
static bool settle(Merger *self, Node *a, Node *b) {
    if (a->code == 0 || a->code == EXHAUSTED) return true;
    Span x = self->sources[a->source].item->rank, y = self->sources[b->source].item->rank;
    size_t shared = shared_by(x, y, (UINT32_MAX - (size_t)(a->code >> 64)) * SYMBOL);
    if (shared == x.size || (shared < y.size && x.at[shared] < y.at[shared])) {
        b->code = shared == y.size ? 0 : code_at(y, shared);
        return true;
    }
    a->code = code_at(x, shared);
    return false;
}

static inline Node play(Merger *self, Node rising, Node *seat) {
    Node seated = *seat;
    bool rises = rising.code < seated.code;
    if (__builtin_expect(rising.code == seated.code, 0)) {
        Node a = rising, b = seated;
        rises = settle(self, &a, &b);
        rising = a, seated = b;
    }
    /* With masks, as the outcome is a coin toss that a branch would mispredict. */
    uint64_t swap = (uint64_t)rises - 1;
    Code codes = (rising.code ^ seated.code) & ((Code)swap << 64 | swap);
    size_t sources = (rising.source ^ seated.source) & swap;
    *seat = (Node){seated.code ^ codes, seated.source ^ sources};
    return (Node){rising.code ^ codes, rising.source ^ sources};
}

static bool fill_block(Merger *self, size_t limit) {
    Node winner = self->tree[0];
    while (winner.code != EXHAUSTED && self->block.text.size < limit) {
        uint64_t count = 0;
        block_add_line(&self->block, self->sources[winner.source].item->line);
        do {
            Source *source = self->sources + winner.source;
            count += source->item++->count;
            if (source->item == source->stop && !load_more(self, source)) return false;
            winner.code = source->item->code;
            for (size_t seat = (winner.source + self->count) / 2; seat; seat /= 2)
                winner = play(self, winner, self->tree + seat);
        } while (winner.code == 0);
        block_add_count(&self->block, count);
    }
    self->tree[0] = winner;
    return true;
}

static PyObject *merger_read(Merger *self, PyObject *args) {
    Py_ssize_t limit;
    if (!PyArg_ParseTuple(args, "n", &limit)) return NULL;
    if (!self->tree || self->tree[0].code == EXHAUSTED) Py_RETURN_NONE;
    self->thread = PyEval_SaveThread();
    bool ok = fill_block(self, (size_t)limit);
    PyEval_RestoreThread(self->thread);
    if (!ok) self->tree[0].code = EXHAUSTED;
    return ok ? block_take(&self->block, 0) : NULL;
}

static Node build(Merger *self, size_t seat) {
    if (seat >= self->count) {
        Source *source = self->sources + (seat - self->count);
        return (Node){source->item->code, seat - self->count};
    }
    self->tree[seat] = build(self, 2 * seat);
    return play(self, build(self, 2 * seat + 1), self->tree + seat);
}

static int merger_init(Merger *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *sources;
    if (!PyArg_ParseTuple(args, "O&O!", order_from_python, &self->order, &PyList_Type, &sources)) return -1;
    size_t count = (size_t)PyList_Size(sources);
    if (!count) return 0;
    if (!(self->sources = calloc(count, sizeof(Source)))) return PyErr_NoMemory(), -1;
    self->count = count;
    for (size_t i = 0; i < count; i++) {
        Source *source = self->sources + i;
        source->blocks = PyObject_GetIter(PyList_GetItem(sources, (Py_ssize_t)i));
        if (!source->blocks || !load_block(&self->order, source)) return -1;
    }
    if (!(self->tree = calloc(count, sizeof(Node)))) return PyErr_NoMemory(), -1;
    self->tree[0] = build(self, 1);
    return 0;
}

static void merger_free(Merger *self) {
    for (size_t i = 0; i < self->count; i++) {
        Py_XDECREF(self->sources[i].blocks);
        Py_XDECREF(self->sources[i].block);
        free(self->sources[i].ranks[0].at);
        free(self->sources[i].ranks[1].at);
    }
    free(self->sources);
    free(self->tree);
    free(self->block.text.at);
    free(self->block.counts.at);
    free_object((PyObject *)self);
}

static PyMethodDef methods[] = {{"read", (PyCFunction)merger_read, METH_VARARGS, NULL}, {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew}, {Py_tp_init, merger_init}, {Py_tp_dealloc, merger_free},
    {Py_tp_methods, methods}, {0},
};
PyType_Spec merger_spec = {"unixmr.host.sorting._native.Merger", sizeof(Merger), 0, Py_TPFLAGS_DEFAULT, slots};
