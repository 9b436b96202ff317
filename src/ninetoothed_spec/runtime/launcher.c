// Launches the program of a known layout, for any kernel. `direct.py` fills the tables.

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

enum { MAX_ARGUMENTS = 64, MAX_WORDS = 1024, MAX_PARAMETERS = 256, MAX_BUFFERS = 16 };
enum { MAX_MAPS = 16, MAX_RANK = 5 };

// A parameter is a kind and a number. `direct.py` has the same list.
enum Kind { FIXED, ADDRESS, BUFFER, INTEGER, FLOAT32, TENSOR_MAP };

// What is known of an argument. `direct.py` gives the first two.
enum Role { VARYING, CONSTANT, MAY_BE_META };

// What an argument is, in a key.
enum Tag { VIEWED_TENSOR, READ_TENSOR, NONE, BOOL, INT, FLOAT, OBJECT };

// DLPack's view of a tensor, and the start of the table through which PyTorch gives one.
typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint32_t dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} View;

typedef struct {
    uint32_t major, minor;
    void *unused[4];
    int (*view)(void *tensor, View *out);
} Exchange;

static struct {
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void *, void **, void **);
    int (*encode)(void *, int, uint32_t, void *, const int64_t *, const int64_t *,
                  const uint32_t *, const uint32_t *, int, int, int, int);
    int (*get_device)(int *, int);
    int (*retain_context)(void **, int);
    int (*set_context)(void *);
    int (*describe_error)(int, const char **);
} cuda;

static const Exchange *exchange;
static PyObject *tensor_type, *parameter_type, *get_device, *get_stream, *chains, *flags, *tally;
static PyObject *s_calls, *s_data_ptr, *s_dtype, *s_element_size, *s_get_device, *s_is_meta;
static PyObject *s_shape, *s_stride, *one;

typedef struct {
    Py_ssize_t count;
    PyObject *arguments[MAX_ARGUMENTS];
    uint64_t addresses[MAX_ARGUMENTS];
    PyObject *device;
} Call;

typedef struct {
    Py_ssize_t length;
    int64_t words[MAX_WORDS];
    PyObject *objects;
} Key;

// Functions that read a call give 0 if Python has to look at it. `key_of` clears their errors.

static int put(Key *key, int64_t word) {
    if (key->length == MAX_WORDS) return 0;
    key->words[key->length++] = word;
    return 1;
}

static int put_object(Key *key, PyObject *object) {
    if (key->objects == NULL && (key->objects = PyList_New(0)) == NULL) return 0;
    return PyList_Append(key->objects, object) == 0;
}

static int take_integer(PyObject *result, int64_t *number) {
    if (result == NULL) return 0;
    const int is_plain = PyLong_Check(result);
    *number = is_plain ? PyLong_AsLongLong(result) : 0;
    Py_DECREF(result);
    return is_plain && !PyErr_Occurred();
}

static int put_numbers(Key *key, PyObject *tuple) {
    int ok = tuple != NULL && PyTuple_Check(tuple);

    for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(tuple); ++i) {
        int64_t number;
        ok = take_integer(Py_NewRef(PyTuple_GET_ITEM(tuple, i)), &number) && put(key, number);
    }

    Py_XDECREF(tuple);
    return ok;
}

// Through Python's attributes, which a subclass may override.
static int read_tensor(Key *key, PyObject *tensor, int64_t *address, int64_t *itemsize) {
    int64_t device;
    PyObject *dtype = PyObject_GetAttr(tensor, s_dtype);
    const int has_dtype = dtype != NULL && put_object(key, dtype);
    Py_XDECREF(dtype);

    return has_dtype && take_integer(PyObject_CallMethodNoArgs(tensor, s_get_device), &device) &&
           take_integer(PyObject_CallMethodNoArgs(tensor, s_data_ptr), address) &&
           take_integer(PyObject_CallMethodNoArgs(tensor, s_element_size), itemsize) &&
           put(key, device) && put_numbers(key, PyObject_GetAttr(tensor, s_shape)) &&
           put_numbers(key, PyObject_CallMethodNoArgs(tensor, s_stride));
}

static int view_tensor(Key *key, PyObject *tensor, int64_t *address, int64_t *itemsize) {
    View view;
    if (exchange->view(tensor, &view) != 0) return 0;
    if (key->length + 2 * view.ndim + 1 > MAX_WORDS) return 0;

    *address = (int64_t)((uint64_t)view.data + view.byte_offset);
    *itemsize = (view.dtype >> 8 & 0xff) * (view.dtype >> 16) / 8;
    put(key, (int64_t)view.dtype << 32 | view.device_type << 16 | (view.device_id & 0xffff));
    for (int dim = 0; dim < view.ndim; ++dim) put(key, view.shape[dim]);
    for (int dim = 0; dim < view.ndim; ++dim) put(key, view.strides[dim]);
    return 1;
}

// `end` is the address past its last byte, or 0 for a meta tensor, which overlaps nothing.
static int put_tensor(Key *key, PyObject *tensor, char *role, uint64_t *address, uint64_t *end) {
    int64_t is_meta = 0, start, itemsize, last = 0;
    PyObject *type = (PyObject *)Py_TYPE(tensor);
    const Py_ssize_t head = key->length;
    int is_viewed = exchange && (type == tensor_type || type == parameter_type);
    if (!put(key, 0)) return 0;

    // Asking takes a little time, and DLPack's refusal of a meta tensor far more.
    if (*role == MAY_BE_META || !is_viewed) {
        if (!take_integer(PyObject_GetAttr(tensor, s_is_meta), &is_meta)) return 0;
        is_viewed &= !is_meta;
    }

    if (!(is_viewed ? view_tensor : read_tensor)(key, tensor, &start, &itemsize)) {
        if (*role == MAY_BE_META || !is_viewed) return 0;
        PyErr_Clear();
        *role = MAY_BE_META;
        key->length = head;
        return put_tensor(key, tensor, role, address, end);
    }

    const int64_t rank = (key->length - head - 2) / 2, *shape = &key->words[head + 2];

    for (int dim = 0; dim < rank; ++dim) last += (shape[dim] - 1) * shape[rank + dim];
    // As `data_ptr` has it.
    for (int dim = 0; dim < rank; ++dim) if (shape[dim] == 0) start = last = 0;

    const int tag = is_viewed ? VIEWED_TENSOR : READ_TENSOR;
    key->words[head] = tag | (start % 16 == 0) << 4 | is_meta << 5 | rank << 8;
    *address = start;
    *end = is_meta ? 0 : start + (last + 1) * itemsize;
    return 1;
}

// Of a run-time scalar, only what Triton specializes on. Of a constant, its value.
static int put_scalar(Key *key, PyObject *value, int is_fixed) {
    if (value == Py_None) return put(key, NONE);
    if (PyBool_Check(value)) return put(key, BOOL | (value == Py_True) << 4);

    const int is_plain = PyLong_CheckExact(value) || PyFloat_CheckExact(value);
    if (!is_plain && !(put(key, OBJECT) && put_object(key, (PyObject *)Py_TYPE(value)))) return 0;

    // Python's equality would take `(3,)` for `(3.0,)`.
    if (is_fixed && PyTuple_Check(value)) {
        int ok = put(key, PyTuple_GET_SIZE(value));
        for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(value); ++i) {
            ok = put_scalar(key, PyTuple_GET_ITEM(value, i), 1);
        }
        return ok;
    }

    if (!is_plain && is_fixed && !PyFloat_Check(value)) return put_object(key, value);

    if (PyFloat_Check(value)) {
        int64_t bits = 0;
        if (is_fixed) memcpy(&bits, &((PyFloatObject *)value)->ob_fval, sizeof bits);
        return put(key, FLOAT) && put(key, bits);
    }

    int64_t n;
    if (!take_integer(Py_NewRef(value), &n)) return 0;
    const int64_t class = (n == 1) | (n % 16 == 0) << 1 | (n == (int32_t)n) << 2;
    return put(key, INT) && put(key, is_fixed ? n : class);
}

static int put_arguments(Key *key, Call *call, char *roles) {
    uint64_t starts[MAX_ARGUMENTS], ends[MAX_ARGUMENTS];
    int tensors = 0;

    for (Py_ssize_t i = 0; i < call->count; ++i) {
        PyObject *value = call->arguments[i];

        if (!PyObject_TypeCheck(value, (PyTypeObject *)tensor_type)) {
            if (!put_scalar(key, value, roles[i] == CONSTANT)) return 0;
            continue;
        }

        if (roles[i] == CONSTANT) return 0;
        if (!put_tensor(key, value, &roles[i], &call->addresses[i], &ends[tensors])) return 0;

        // Which of the earlier tensors it overlaps, and which of those start where it does.
        const uint64_t start = starts[tensors] = call->addresses[i];
        uint64_t overlapping = 0, coinciding = 0;

        for (int other = 0; other < tensors; ++other) {
            const uint64_t overlaps = start < ends[other] && starts[other] < ends[tensors];
            overlapping |= overlaps << other;
            coinciding |= (overlaps & (start == starts[other])) << other;
        }

        if (!put(key, overlapping) || (overlapping && !put(key, coinciding))) return 0;
        ++tensors;
    }

    return 1;
}

// `state` holds the table, the arguments' names and roles, and the kernel's hooks and counts.
static int bind(Call *call, PyObject *state, PyObject *args, PyObject *kwargs) {
    PyObject *names = PyTuple_GET_ITEM(state, 1);
    const Py_ssize_t given = PyTuple_GET_SIZE(args);
    call->count = PyTuple_GET_SIZE(names);

    if (call->count > MAX_ARGUMENTS || given + PyDict_GET_SIZE(kwargs) != call->count) return 0;

    for (Py_ssize_t i = 0; i < call->count; ++i) {
        call->arguments[i] = i < given ? PyTuple_GET_ITEM(args, i)
                                       : PyDict_GetItem(kwargs, PyTuple_GET_ITEM(names, i));
        if (call->arguments[i] == NULL) return 0;
    }

    return (call->device = PyObject_CallNoArgs(get_device)) != NULL;
}

// Gives NULL, with no error set, for a call that has no key. The caller releases `call->device`.
static PyObject *key_of(Call *call, PyObject *const *args) {
    Key key;
    PyObject *result = NULL;
    key.length = 0;
    key.objects = call->device = NULL;

    if (bind(call, args[0], args[1], args[2]) && put(&key, PyLong_AsLong(call->device)) &&
        put_arguments(&key, call, PyByteArray_AS_STRING(PyTuple_GET_ITEM(args[0], 2)))) {
        result = PyBytes_FromStringAndSize((const char *)key.words, key.length * sizeof(int64_t));

        if (result != NULL && key.objects != NULL) {
            Py_SETREF(result, put_object(&key, result) ? PyList_AsTuple(key.objects) : NULL);
        }
    }

    Py_XDECREF(key.objects);
    PyErr_Clear();
    return result;
}

static int is_set(PyObject *setting, int is_chain) {
    PyObject *value = PyObject_GetAttr(PyTuple_GET_ITEM(setting, 0), PyTuple_GET_ITEM(setting, 1));

    // A hook is a chain of calls, unless someone has put a function or `None` in its place.
    if (is_chain && value != NULL && value != Py_None) {
        Py_SETREF(value, PyObject_GetAttr(value, s_calls));
    }

    const int answer = value == NULL || PyObject_IsTrue(value);
    Py_XDECREF(value);
    PyErr_Clear();
    return answer;
}

static int is_observed(PyObject *state) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(chains); ++i) {
        if (is_set(PyTuple_GET_ITEM(chains, i), 1)) return 1;
    }

    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(flags); ++i) {
        if (is_set(PyTuple_GET_ITEM(flags, i), 0)) return 1;
    }

    return PyList_GET_SIZE(PyTuple_GET_ITEM(state, 3)) != 0;
}

static int succeeds(int result) {
    const char *text = "unknown error";
    if (result == 0) return 1;
    cuda.describe_error(result, &text);
    PyErr_Format(PyExc_RuntimeError, "CUDA error %d in a launch: %s", result, text);
    return 0;
}

// A new thread has no context until it has used CUDA's runtime.
static int lacked_context(int result, long index) {
    enum { INVALID_CONTEXT = 201 };
    int device;
    void *context;

    return result == INVALID_CONTEXT && cuda.get_device(&device, index) == 0 &&
           cuda.retain_context(&context, device) == 0 && cuda.set_context(context) == 0;
}

// The words are a data type, a swizzle and a rank, and then sizes, strides and a box.
static int encode(void *map, uint64_t address, const int64_t *words) {
    const int64_t rank = words[2], *sizes = words + 3;
    uint32_t box[MAX_RANK], steps[MAX_RANK] = {1, 1, 1, 1, 1};
    enum { NO_INTERLEAVE = 0, L2_PROMOTION_128B = 2, FILL_ZERO = 0 };

    for (int dim = 0; dim < rank; ++dim) box[dim] = sizes[2 * rank + dim];

    return cuda.encode(map, words[0], rank, (void *)address, sizes, sizes + rank, box, steps,
                       NO_INTERLEAVE, words[1], L2_PROMOTION_128B, FILL_ZERO);
}

// The words are the code, the grid, the threads and the bytes of shared memory.
static int submit(const int64_t *words, void *stream, void **parameters) {
    return cuda.launch((void *)words[0], words[1], 1, 1, words[2], 1, 1, words[3], stream,
                       parameters, NULL);
}

// Gives the words of the next launch, or NULL with an error set.
static const int64_t *launch_one(const int64_t *words, const Call *call, const uint64_t *buffers,
                                 void *stream) {
    _Alignas(128) char maps[MAX_MAPS][128];
    uint64_t values[MAX_PARAMETERS];
    void *parameters[MAX_PARAMETERS];
    const int64_t *head = words, count = head[4];
    const long device = PyLong_AsLong(call->device);
    int used_maps = 0, result;
    words += 5;

    for (int i = 0; i < count; ++i) {
        const int is_map = *words == TENSOR_MAP;
        const int64_t kind = words[is_map], number = words[is_map + 1];
        words += 2 + is_map;
        parameters[i] = &values[i];

        // The driver copies as many of the low bytes as the parameter has.
        if (kind == FIXED) values[i] = number;
        if (kind == ADDRESS) values[i] = call->addresses[number];
        if (kind == BUFFER) values[i] = buffers[number];
        if (kind == INTEGER) values[i] = PyLong_AsUnsignedLongLongMask(call->arguments[number]);

        if (kind == FLOAT32) {
            const float narrow = PyFloat_AS_DOUBLE(call->arguments[number]);
            memcpy(&values[i], &narrow, sizeof narrow);
        }

        if (is_map) {
            parameters[i] = maps[used_maps++];
            result = encode(parameters[i], values[i], words);
            if (lacked_context(result, device)) result = encode(parameters[i], values[i], words);
            if (!succeeds(result)) return NULL;
            words += 3 + 3 * words[2];
        }
    }

    // A full queue makes the driver wait.
    Py_BEGIN_ALLOW_THREADS
    result = submit(head, stream, parameters);
    if (lacked_context(result, device)) result = submit(head, stream, parameters);
    Py_END_ALLOW_THREADS

    return succeeds(result) ? words : NULL;
}

enum Outcome { FAILED, NOT_ALLOCATED, LAUNCHED };

// An entry holds the launches as words, a function for each buffer, and a key of the tally.
static enum Outcome launch_all(PyObject *entry, const Call *call) {
    PyObject *launches = PyTuple_GET_ITEM(entry, 0), *allocators = PyTuple_GET_ITEM(entry, 1);
    const int64_t *words = (const int64_t *)PyBytes_AS_STRING(launches);
    const int64_t *end = words + PyBytes_GET_SIZE(launches) / sizeof *words;
    PyObject *held[MAX_BUFFERS];
    int64_t buffers[MAX_BUFFERS], stream;
    Py_ssize_t count = 0;
    int ok = 1;

    if (!take_integer(PyObject_CallOneArg(get_stream, call->device), &stream)) return FAILED;

    // PyTorch's allocator orders a buffer's reuse on its stream, and knows of graph captures.
    for (; ok && count < PyTuple_GET_SIZE(allocators); ++count) {
        held[count] = PyObject_CallNoArgs(PyTuple_GET_ITEM(allocators, count));
        ok = held[count] != NULL &&
             take_integer(PyObject_CallMethodNoArgs(held[count], s_data_ptr), &buffers[count]);
    }

    while (ok && words != NULL && words != end) {
        words = launch_one(words, call, (const uint64_t *)buffers, (void *)stream);
    }

    while (count > 0) Py_XDECREF(held[--count]);

    return !ok ? NOT_ALLOCATED : words == NULL ? FAILED : LAUNCHED;
}

static int count_in(PyObject *counts, PyObject *outcome) {
    PyObject *total = PyObject_GetItem(counts, outcome);
    if (total != NULL) Py_SETREF(total, PyNumber_Add(total, one));
    const int ok = total != NULL && PyDict_SetItem(counts, outcome, total) == 0;
    Py_XDECREF(total);
    return ok;
}

static int count_launch(PyObject *state, PyObject *entry) {
    PyObject *outcome = PyTuple_GET_ITEM(entry, 2);
    return count_in(tally, outcome) && count_in(PyTuple_GET_ITEM(state, 4), outcome);
}

// launch(state, args, kwargs): whether the table knew the layout, and its program was launched.
static PyObject *launch(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    Call call;
    PyObject *key = key_of(&call, args);
    PyObject *entry = key ? Py_XNewRef(PyDict_GetItem(PyTuple_GET_ITEM(args[0], 0), key)) : NULL;
    enum Outcome outcome = NOT_ALLOCATED;

    if (entry != NULL && !is_observed(args[0])) outcome = launch_all(entry, &call);
    if (outcome == LAUNCHED && !count_launch(args[0], entry)) outcome = FAILED;

    // Python allocates again, and knows what to run if there is no memory.
    if (outcome == NOT_ALLOCATED && PyErr_Occurred()) {
        if (PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
        else outcome = FAILED;
    }

    Py_XDECREF(entry);
    Py_XDECREF(key);
    Py_XDECREF(call.device);
    return outcome == FAILED ? NULL : PyBool_FromLong(outcome == LAUNCHED);
}

// run(state, args, kwargs, entry): launches an entry that was made for this call's layout.
static PyObject *run(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    Call call;
    PyObject *key = key_of(&call, args);
    const int is_launched = key != NULL && launch_all(args[3], &call) == LAUNCHED;
    Py_XDECREF(key);
    Py_XDECREF(call.device);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_launched);
}

// key(state, args, kwargs): `None` also while a hook or a debug mode is on.
static PyObject *key(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    Call call = {0};
    PyObject *found = is_observed(args[0]) ? NULL : key_of(&call, args);
    Py_XDECREF(call.device);
    return found ? found : Py_NewRef(Py_None);
}

static PyObject *configure(PyObject *module, PyObject *args) {
    const char *path;
    PyObject *capsule;

    if (!PyArg_ParseTuple(args, "sOOOOOOOO", &path, &capsule, &tensor_type, &parameter_type,
                          &get_device, &get_stream, &chains, &flags, &tally)) {
        return NULL;
    }

    void *driver = dlopen(path, RTLD_LAZY);
    if (driver == NULL) return PyErr_Format(PyExc_OSError, "%s", dlerror());

    cuda.launch = dlsym(driver, "cuLaunchKernel");
    cuda.encode = dlsym(driver, "cuTensorMapEncodeTiled");
    cuda.get_device = dlsym(driver, "cuDeviceGet");
    cuda.retain_context = dlsym(driver, "cuDevicePrimaryCtxRetain");
    cuda.set_context = dlsym(driver, "cuCtxSetCurrent");
    cuda.describe_error = dlsym(driver, "cuGetErrorString");

    exchange = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (exchange != NULL && (exchange->major != 1 || exchange->view == NULL)) exchange = NULL;

    // This keeps the objects above alive.
    if (PyErr_Occurred() || PyObject_SetAttrString(module, "configuration", args)) return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL, NULL},
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"key", (PyCFunction)(void (*)(void))key, METH_FASTCALL, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "ninetoothed_spec_launcher", .m_size = -1,
    .m_methods = methods};

PyMODINIT_FUNC PyInit_ninetoothed_spec_launcher(void) {
    s_calls = PyUnicode_InternFromString("calls");
    s_data_ptr = PyUnicode_InternFromString("data_ptr");
    s_dtype = PyUnicode_InternFromString("dtype");
    s_element_size = PyUnicode_InternFromString("element_size");
    s_get_device = PyUnicode_InternFromString("get_device");
    s_is_meta = PyUnicode_InternFromString("is_meta");
    s_shape = PyUnicode_InternFromString("shape");
    s_stride = PyUnicode_InternFromString("stride");
    one = PyLong_FromLong(1);
    return PyErr_Occurred() ? NULL : PyModule_Create(&definition);
}
