/* The module's table of contents. _native.pyi describes the interface. */
#include "native.h"

/* Raise with any change of behaviour: a host may use its own build only if the numbers agree. */
enum { INTERFACE = 2 };

PyObject *block_take(Block *block, uint32_t part) {
    if (!block->repeats) block->counts.size = 0;
    PyObject *text = to_python(&block->text), *counts = text ? to_python(&block->counts) : NULL;
    block->text.size = block->counts.size = 0;
    block->repeats = false;
    return Py_BuildValue("NNI", text, counts, part);
}

void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef functions[] = {
    {"count_lines", count_lines, METH_VARARGS, NULL},
    {"measure", measure, METH_VARARGS, NULL},
    {"locate", locate, METH_VARARGS, NULL},
    {"expand", expand, METH_VARARGS, NULL},
    {"first_disorder", first_disorder, METH_VARARGS, NULL},
    {"fold", fold, METH_VARARGS, NULL},
    {"divide", divide, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = functions};

static int add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return status;
}

__attribute__((visibility("default"))) PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (add_type(module, &buffer_spec) || add_type(module, &merger_spec) ||
                   PyModule_AddIntConstant(module, "INTERFACE", INTERFACE)))
        Py_CLEAR(module);
    return module;
}
