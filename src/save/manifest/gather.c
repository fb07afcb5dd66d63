#include "save/manifest/gather.h"

#include <string.h>

#include "base/arithmetic.h"

/* A transposed tensor is copied in tiles, so that each cache line is used whole while it is in. */
enum {
    TILE_ROWS = 64,
    TILE_COLUMNS = 16
};

static size_t width_of(tl_dtype dtype) {
    return tl_dtype_bits(dtype) / 8;
}

tl_array tl_array_of(const tl_input *input, tl_stride *axes) {
    size_t count = 0;
    for (size_t i = input->strides ? input->rank : 0; i-- > 0;) {
        tl_stride axis = {input->shape[i], input->strides[i]};
        if (axis.count == 1)
            continue;
        if (count > 0 &&
            (uint64_t)axis.bytes == (uint64_t)axes[count - 1].bytes * axes[count - 1].count)
            axes[count - 1].count *= axis.count;
        else
            axes[count++] = axis;
    }
    if (count == 1 && axes[0].bytes == (int64_t)width_of(input->dtype))
        count = 0;
    return (tl_array){input->data, input->dtype, count, axes, .cuda_stream = input->cuda_stream};
}

static const unsigned char *address_of(const tl_array *array, uint64_t element) {
    int64_t offset = 0;
    for (size_t i = 0; i < array->axis_count; element /= array->axes[i++].count)
        offset += (int64_t)(element % array->axes[i].count) * array->axes[i].bytes;
    return array->data + offset;
}

static inline void copy_each(unsigned char *to, const unsigned char *from, int64_t stride,
                             size_t count, size_t width) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * width, from + (int64_t)i * stride, width);
}

/* With a constant width, each copy is one instruction. */
static void copy_row(unsigned char *to, const unsigned char *from, int64_t stride, size_t count,
                     size_t width) {
    if (stride == (int64_t)width)
        memcpy(to, from, count * width);
    else if (width == 1)
        copy_each(to, from, stride, count, 1);
    else if (width == 2)
        copy_each(to, from, stride, count, 2);
    else if (width == 4)
        copy_each(to, from, stride, count, 4);
    else
        copy_each(to, from, stride, count, 8);
}

static void copy_rows(unsigned char *to, const unsigned char *from, const tl_stride *axes,
                      size_t rows, size_t width) {
    size_t columns = axes[0].count;
    size_t step = axes[0].bytes == (int64_t)width ? columns : TILE_COLUMNS;
    for (size_t column = 0; column < columns; column += step) {
        for (size_t row = 0; row < rows; row++)
            copy_row(to + (row * columns + column) * width,
                     from + (int64_t)row * axes[1].bytes + (int64_t)column * axes[0].bytes,
                     axes[0].bytes, tl_min(step, columns - column), width);
    }
}

static void copy_strided(const tl_array *array, uint64_t first, size_t count, unsigned char *to) {
    const tl_stride *axes = array->axes;
    size_t width = width_of(array->dtype);
    for (size_t some = 0; count > 0; first += some, count -= some, to += some * width) {
        some = tl_min(count, axes[0].count - first % axes[0].count);
        if (some < axes[0].count || array->axis_count == 1) {
            copy_row(to, address_of(array, first), axes[0].bytes, some, width);
            continue;
        }
        size_t rows = tl_min(count / some, axes[1].count - first / some % axes[1].count);
        rows = tl_min(rows, TILE_ROWS);
        copy_rows(to, address_of(array, first), axes, rows, width);
        some *= rows;
    }
}

static void gather_elements(const tl_array *array, tl_dtype dtype, uint64_t first, size_t count,
                            unsigned char *to) {
    size_t width = width_of(array->dtype);
    if (array->axis_count == 0) {
        tl_cast_counting(to, dtype, array->data + first * width, array->dtype, count, array->loss);
    } else if (dtype == array->dtype) {
        copy_strided(array, first, count, to);
    } else {
        unsigned char packed[32 * TL_KIB];
        for (size_t done = 0; done < count; done += sizeof packed / width) {
            size_t some = tl_min(count - done, sizeof packed / width);
            copy_strided(array, first + done, some, packed);
            tl_cast_counting(to + done * width_of(dtype), dtype, packed, array->dtype, some,
                             array->loss);
        }
    }
}

void tl_gather(const tl_array *array, tl_dtype dtype, uint64_t offset, size_t size,
               unsigned char *to) {
    if (array->axis_count == 0 && dtype == array->dtype) {
        memcpy(to, array->data + offset, size);
        return;
    }
    size_t width = width_of(dtype);
    for (size_t some = 0; size > 0; offset += some, size -= some, to += some) {
        if (offset % width == 0 && size >= width) {
            some = size - size % width;
            gather_elements(array, dtype, offset / width, some / width, to);
        } else {
            unsigned char element[8];
            some = tl_min(size, width - offset % width);
            tl_array once = *array; /* An element counts where it starts. */
            once.loss = offset % width == 0 ? array->loss : NULL;
            gather_elements(&once, dtype, offset / width, 1, element);
            memcpy(to, element + offset % width, some);
        }
    }
}
