/* Single passes over a buffer of lines. sorting/engine.py says what each returns. */
#include "native.h"

PyObject *count_lines(PyObject *Py_UNUSED(module), PyObject *args) {
    const byte *text;
    Py_ssize_t size, at = 0, lines = 0;
    if (!PyArg_ParseTuple(args, "y#", &text, &size)) return NULL;
    /* Byte-wide tallies that cannot overflow, in a shape that compilers turn into vector code. */
    for (; at + 64 * 255 <= size; at += 64 * 255) {
        byte tallies[64] = {0};
        for (int row = 0; row < 255; row++)
            for (int i = 0; i < 64; i++) tallies[i] += text[at + 64 * row + i] == '\n';
        for (int i = 0; i < 64; i++) lines += tallies[i];
    }
    for (; at < size; at++) lines += text[at] == '\n';
    return PyLong_FromSsize_t(lines);
}

PyObject *measure(PyObject *Py_UNUSED(module), PyObject *args) {
    const byte *at, *counts;
    Py_ssize_t text_size, counts_size;
    int separator;
    if (!PyArg_ParseTuple(args, "y#y#i", &at, &text_size, &counts, &counts_size, &separator)) return NULL;
    unsigned long long records = 0, size = 0, bare = 0;
    for (const byte *end = at + text_size, *counts_end = counts + counts_size; at < end;) {
        Span line = take_line(&at, end);
        uint64_t count = take_count(&counts, counts_end);
        records += count;
        size += count * (line.size + 1);
        const byte *first = find_byte(line.at, end - at > 16 ? at + 16 : end, (byte)separator);
        if (!first || first >= at) bare += count;
    }
    return Py_BuildValue("KKK", records, size, bare);
}

PyObject *locate(PyObject *Py_UNUSED(module), PyObject *args) {
    const byte *text, *counts;
    Py_ssize_t text_size, counts_size;
    unsigned long long position, stride, passed = 0;
    if (!PyArg_ParseTuple(args, "y#y#KK", &text, &text_size, &counts, &counts_size, &position, &stride))
        return NULL;
    PyObject *found = PyList_New(0);
    for (const byte *at = text, *end = at + text_size, *counts_end = counts + counts_size; found && at < end;) {
        Span line = take_line(&at, end);
        passed += take_count(&counts, counts_end) * (line.size + 1);
        for (; found && stride && position < passed; position += stride) {
            PyObject *offset = PyLong_FromSsize_t(line.at - text);
            if (!offset || PyList_Append(found, offset) < 0) Py_CLEAR(found);
            Py_XDECREF(offset);
        }
    }
    return found;
}

PyObject *expand(PyObject *Py_UNUSED(module), PyObject *args) {
    const byte *text, *counts;
    Py_ssize_t text_size, counts_size, limit, text_at, counts_at;
    unsigned long long given;
    if (!PyArg_ParseTuple(args, "y#y#n(nnK)", &text, &text_size, &counts, &counts_size, &limit,
                          &text_at, &counts_at, &given))
        return NULL;
    if (text_at < 0 || text_at > text_size || counts_at < 0 || counts_at > counts_size || limit < 1)
        return PyErr_Format(PyExc_ValueError, "the place is outside the block");
    Bytes out = {0};
    reserve(&out, (size_t)limit + 256);
    while (text_at < text_size && out.size < (size_t)limit && !out.failed) {
        const byte *at = text + text_at, *count_at = counts + counts_at;
        size_t size = (take_line(&at, text + text_size), (size_t)(at - text - text_at));
        uint64_t left = take_count(&count_at, counts + counts_size) - given;
        uint64_t copies = left == 1 ? 1 : ((size_t)limit - out.size + size - 1) / size;
        if (copies > left) copies = left;
        if (!reserve(&out, copies * size)) break;
        byte *first = out.at + out.size;
        if (copies) memcpy(first, text + text_at, size);
        for (size_t done = size, all = copies * size; done < all; done *= 2)
            memcpy(first + done, first, done < all - done ? done : all - done);
        out.size += copies * size;
        given += copies;
        if (copies == left) text_at = at - text, counts_at = count_at - counts, given = 0;
    }
    PyObject *result = Py_BuildValue("N(nnK)", to_python(&out), text_at, counts_at, given);
    free(out.at);
    return result;
}

PyObject *first_disorder(PyObject *Py_UNUSED(module), PyObject *args) {
    Order order;
    const byte *at;
    Py_ssize_t size, index = 0, found = -1;
    if (!PyArg_ParseTuple(args, "O&y#", order_from_python, &order, &at, &size)) return NULL;
    Bytes keys[2] = {{0}, {0}};
    Span last = {at, 0};
    for (const byte *end = at + size; at < end && found < 0; index++) {
        Span line = take_line(&at, end);
        Bytes *key = &keys[index & 1], *last_key = &keys[~index & 1];
        key->size = 0;
        append_sort_key(key, &order, line);
        if (key->failed) break;
        int by_key = index && order.sort_keys
                         ? compare((Span){last_key->at, last_key->size}, (Span){key->at, key->size}) : 0;
        if ((by_key ? by_key : compare(last, line)) > 0) found = index;
        last = line;
    }
    free(keys[0].at);
    free(keys[1].at);
    return keys[0].failed || keys[1].failed ? PyErr_NoMemory() : PyLong_FromSsize_t(found);
}
