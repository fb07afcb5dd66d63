"""Just enough of the shared library, through ctypes, to compare it with safetensors and NumPy."""

import ctypes as c

from support import BUILD

lib = c.CDLL(str(BUILD / "libtensorlift.so"))


def struct(**fields):
    return type("struct", (c.Structure,), {"_fields_": list(fields.items())})


Text = struct(data=c.c_char_p, size=c.c_size_t)
Error = struct(status=c.c_int, system_code=c.c_int, message=c.c_char * 2040)
Slice = struct(dimension=c.c_size_t, start=c.c_int64, stop=c.c_int64, step=c.c_int64)
Info = struct(
    name=Text,
    dtype=c.c_int,
    shard=c.c_uint32,
    rank=c.c_size_t,
    shape=c.POINTER(c.c_uint64),
    offset=c.c_uint64,
    size=c.c_uint64,
)
# These two stop short of the real ones, as the structs of an older caller would.
Request = struct(struct_size=c.c_size_t, name=Text, slices=c.POINTER(Slice), count=c.c_size_t)
Options = struct(struct_size=c.c_size_t, requests=c.POINTER(Request), count=c.c_size_t)

lib.tl_tensors_get.restype = lib.tl_tensor_data.restype = c.c_void_p
lib.tl_tensor_describe.restype = c.POINTER(Info)
lib.tl_header_tensor_count.restype = c.c_size_t


def count_tensors(content):
    """Return the number of tensors in a file's bytes, or None if they are refused."""
    header = c.c_void_p()
    if lib.tl_header_parse(content, c.c_size_t(len(content)), None, c.byref(header), None):
        return None
    count = lib.tl_header_tensor_count(header)
    lib.tl_header_free(header)
    return count


def load_slice(path, name, slices):
    """Return the shape and the bytes of `tensor[slices]`."""
    ends = {True: (2**63 - 1, -(2**63)), False: (0, 2**63 - 1)}
    parts = (Slice * len(slices))()
    for dimension, part in enumerate(slices):
        start, stop = ends[(part.step or 1) < 0]
        start = start if part.start is None else part.start
        stop = stop if part.stop is None else part.stop
        parts[dimension] = Slice(dimension, start, stop, part.step or 0)
    request = Request(c.sizeof(Request), Text(name, len(name)), parts, len(parts))
    options = Options(c.sizeof(Options), c.pointer(request), 1)

    model, tensors, error = c.c_void_p(), c.c_void_p(), Error()
    assert not lib.tl_model_open(bytes(path), None, c.byref(model), c.byref(error)), error.message
    assert not lib.tl_load(model, c.byref(options), c.byref(tensors), c.byref(error)), error.message
    tensor = c.c_void_p(lib.tl_tensors_get(tensors, c.c_size_t(0)))
    info = lib.tl_tensor_describe(tensor).contents
    result = tuple(info.shape[: info.rank]), c.string_at(lib.tl_tensor_data(tensor), info.size)
    lib.tl_tensors_free(tensors)
    lib.tl_model_close(model)
    return result


Input = struct(
    struct_size=c.c_size_t,
    name=Text,
    dtype=c.c_int,
    rank=c.c_size_t,
    shape=c.POINTER(c.c_uint64),
    data=c.c_void_p,
    strides=c.POINTER(c.c_int64),
)
Metadata = struct(key=Text, value=Text)
SaveOptions = struct(
    struct_size=c.c_size_t,
    metadata=c.POINTER(Metadata),
    metadata_count=c.c_size_t,
    dtype=c.c_int,
    checksum=c.c_bool,
)


def text(string):
    return Text(string.encode(), len(string.encode()))


def dtype_number(name):
    number = c.c_int()
    lib.tl_dtype_find(text(name), c.byref(number))
    return number.value


def save(path, tensors, metadata=None, dtype=""):
    """Save a mapping from names to (dtype, shape, address, strides or None)."""
    inputs = (Input * len(tensors))()
    for i, (name, (stored, shape, address, strides)) in enumerate(tensors.items()):
        rank = len(shape)
        steps = None if strides is None else (c.c_int64 * rank)(*strides)
        sizes = (c.c_uint64 * rank)(*shape)
        inputs[i] = Input(
            c.sizeof(Input), text(name), dtype_number(stored), rank, sizes, address, steps
        )
    entries = [Metadata(text(key), text(value)) for key, value in (metadata or {}).items()]
    array = None if metadata is None else (Metadata * len(entries))(*entries)
    options = SaveOptions(c.sizeof(SaveOptions), array, len(entries), dtype_number(dtype))
    error = Error()
    status = lib.tl_save(
        bytes(path), inputs, c.c_size_t(len(inputs)), c.byref(options), c.byref(error)
    )
    assert status == 0, error.message
