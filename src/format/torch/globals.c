#include "format/torch/globals.h"

#include "base/heap.h"

#define LACKING(name) "safetensors has no dtype for " name
#define QUANTISED "it is a quantised tensor of PyTorch's own; dequantize() it there"
#define SPARSE "it is a sparse tensor; call to_dense() on it in PyTorch"
#define DCP "torch.distributed.checkpoint."

// clang-format off
#define DATA(name) {name, TL_GLOBAL_DATA, 0, 0, NULL}
#define CALL(name, role, refusal) {"torch." name, TL_GLOBAL_##role, 0, 0, refusal}
#define DTYPE(name, dtype, size) {"torch." name, TL_GLOBAL_DTYPE, TL_DTYPE_##dtype, size, NULL}
#define STORAGE(name, dtype, size, refusal) \
    {"torch." name "Storage", TL_GLOBAL_STORAGE, dtype, size, refusal}, \
    {"torch.cuda." name "Storage", TL_GLOBAL_STORAGE, dtype, size, refusal}
#define BOTH(storage, name, dtype, size) \
    STORAGE(storage, TL_DTYPE_##dtype, size, NULL), DTYPE(name, dtype, size)
#define ARRAY(name) {"numpy." name, TL_GLOBAL_NUMPY_ARRAY, 0, 0, "it is a NumPy array"}
#define OTHER_DTYPE(name, refusal) {"torch." name, TL_GLOBAL_DTYPE, 0, 0, refusal}

/* The commonest come first. */
static const tl_known_global known[] = {
    CALL("_utils._rebuild_tensor_v2", TENSOR, NULL),
    {"collections.OrderedDict", TL_GLOBAL_ORDERED_DICT, 0, 0, NULL},
    DATA("torch.Size"),
    BOTH("Float", "float32", F32, 4),
    BOTH("BFloat16", "bfloat16", BF16, 2),
    BOTH("Half", "float16", F16, 2),
    BOTH("Double", "float64", F64, 8),
    BOTH("Long", "int64", I64, 8),
    BOTH("Int", "int32", I32, 4),
    BOTH("Short", "int16", I16, 2),
    BOTH("Char", "int8", I8, 1),
    BOTH("Byte", "uint8", U8, 1),
    BOTH("Bool", "bool", BOOL, 1),
    BOTH("ComplexFloat", "complex64", C64, 8),
    {"torch.storage.UntypedStorage", TL_GLOBAL_STORAGE, TL_DTYPE_U8, 1, NULL},
    DTYPE("uint16", U16, 2),
    DTYPE("uint32", U32, 4),
    DTYPE("uint64", U64, 8),
    DTYPE("float8_e4m3fn", F8_E4M3, 1),
    DTYPE("float8_e5m2", F8_E5M2, 1),
    DTYPE("float8_e4m3fnuz", F8_E4M3FNUZ, 1),
    DTYPE("float8_e5m2fnuz", F8_E5M2FNUZ, 1),
    DTYPE("float8_e8m0fnu", F8_E8M0, 1),
    DTYPE("float4_e2m1fn_x2", F4, 1),
    STORAGE("ComplexDouble", 0, 16, LACKING("complex128")),
    STORAGE("QInt8", 0, 1, QUANTISED),
    STORAGE("QUInt8", 0, 1, QUANTISED),
    STORAGE("QInt32", 0, 4, QUANTISED),
    STORAGE("QUInt4x2", 0, 1, QUANTISED),
    STORAGE("QUInt2x4", 0, 1, QUANTISED),
    OTHER_DTYPE("complex128", LACKING("complex128")),
    OTHER_DTYPE("complex32", LACKING("complex32")),
    CALL("_utils._rebuild_tensor", TENSOR, NULL),
    CALL("_utils._rebuild_tensor_v3", TYPED_TENSOR, NULL),
    CALL("_utils._rebuild_parameter", PARAMETER, NULL),
    CALL("_utils._rebuild_parameter_with_state", PARAMETER, NULL),
    CALL("_utils._rebuild_device_tensor_from_cpu_tensor", PARAMETER, NULL),
    CALL("nn.parameter.Parameter", PARAMETER, NULL),
    CALL("autograd.variable.Variable", PARAMETER, NULL),
    CALL("_tensor._rebuild_from_type", SUBCLASS, NULL),
    CALL("_tensor._rebuild_from_type_v2", SUBCLASS, NULL),
    CALL("tensor._rebuild_from_type", SUBCLASS, NULL),
    CALL("_utils._rebuild_qtensor", REFUSED, QUANTISED),
    CALL("_utils._rebuild_sparse_tensor", REFUSED, SPARSE),
    CALL("_utils._rebuild_sparse_csr_tensor", REFUSED, SPARSE),
    CALL("_utils._rebuild_nested_tensor", REFUSED, "it is a nested tensor"),
    CALL("_utils._rebuild_meta_tensor_no_storage", REFUSED, "it is on the meta device, with no values"),
    CALL("_utils._rebuild_device_tensor_from_numpy", REFUSED, "its values are pickled by NumPy"),
    CALL("_utils._rebuild_wrapper_subclass", REFUSED, "it only wraps other tensors, as a DTensor does"),
    ARRAY("core.multiarray._reconstruct"), ARRAY("_core.multiarray._reconstruct"),
    ARRAY("core.numeric._frombuffer"), ARRAY("_core.numeric._frombuffer"),
    DATA("torch.Tensor"),
    DATA("torch.device"),
    DATA("torch.serialization._get_layout"),
    DATA("torch.per_tensor_affine"),
    DATA("torch.per_channel_affine"),
    DATA("collections.Counter"),
    DATA("builtins.set"), DATA("__builtin__.set"),
    DATA("builtins.complex"), DATA("__builtin__.complex"),
    DATA("builtins.bytearray"), DATA("__builtin__.bytearray"),
    DATA("_codecs.encode"),
    DATA(DCP "metadata.Metadata"),
    DATA(DCP "metadata.MetadataIndex"),
    DATA(DCP "metadata.StorageMeta"),
    DATA(DCP "metadata.TensorProperties"),
    DATA(DCP "metadata.TensorStorageMetadata"),
    DATA(DCP "metadata.BytesStorageMetadata"),
    DATA(DCP "metadata.ChunkStorageMetadata"),
    DATA(DCP "metadata._MEM_FORMAT_ENCODING"),
    DATA(DCP "filesystem._StorageInfo"),
    DATA("pathlib.PosixPath"),
};
// clang-format on

const tl_known_global *tl_look_up_global(const tl_pickle *pickle, tl_pickle_id id) {
    static const tl_known_global unknown = {"", .refusal = LACKING("it")};
    if (tl_pickle_kind_of(pickle, id) != TL_PICKLE_GLOBAL)
        return &unknown;
    tl_text name = tl_pickle_text(pickle, id);
    for (const tl_known_global *each = known; each < known + TL_COUNT_OF(known); each++) {
        if (strcmp(name.data, each->name) == 0 && name.size == strlen(each->name))
            return each;
    }
    return &unknown;
}

bool tl_list_globals(const tl_pickle *pickle, tl_header *header) {
    size_t count = 0;
    size_t size = 0;
    for (tl_pickle_id id = 0; id < pickle->count; id++) {
        bool is_global = tl_pickle_kind_of(pickle, id) == TL_PICKLE_GLOBAL;
        count += is_global;
        size += is_global ? sizeof(tl_global) + tl_pickle_text(pickle, id).size + 1 : 0;
    }
    if (!(header->globals = tl_allocate(size, 1)))
        return false;
    char *text = (char *)(header->globals + count);
    for (tl_pickle_id id = 0; id < pickle->count; id++) {
        if (tl_pickle_kind_of(pickle, id) != TL_PICKLE_GLOBAL)
            continue;
        tl_text name = tl_pickle_text(pickle, id);
        tl_global_role role = tl_look_up_global(pickle, id)->role;
        header->globals[header->global_count++] =
            (tl_global){{memcpy(text, name.data, name.size + 1), name.size},
                        role == TL_GLOBAL_UNKNOWN || role == TL_GLOBAL_NUMPY_ARRAY};
        text += name.size + 1;
    }
    return true;
}
