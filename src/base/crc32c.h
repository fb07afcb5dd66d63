/* CRC32C (Castagnoli), with the CPU's instruction where it has one. */
#ifndef TL_BASE_CRC32C_H
#define TL_BASE_CRC32C_H

#include <stddef.h>
#include <stdint.h>

uint32_t tl_crc32c(const void *bytes, size_t size);
uint32_t tl_crc32c_portable(const void *bytes, size_t size);

/* The CRC of A followed by B is multiply(crc(A), factor(size of B)) ^ crc(B). So the parts of a
 * range can be summed in any order, each multiplied by the factor for the bytes after it. */
uint32_t tl_crc32c_factor(uint64_t size);
uint32_t tl_crc32c_multiply(uint32_t a, uint32_t b);

#endif
