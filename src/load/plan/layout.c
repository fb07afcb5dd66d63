#include "load/plan/layout.h"

tl_row tl_layout_row(const tl_layout *layout, uint64_t extent) {
    const tl_grid *grid = layout->grid;
    if (!grid)
        return (tl_row){.axis.count = 1};
    tl_row row = {.target = grid->first_target, .axis = grid->axes[0]};
    row.axis.count -= extent % row.axis.count;
    for (size_t i = 0; i < grid->axis_count; i++) {
        const tl_axis *axis = &grid->axes[i];
        uint64_t step = extent % axis->count;
        extent /= axis->count;
        row.source += step * axis->stride;
        row.target += step * (uint64_t)axis->target_stride;
    }
    return row;
}

uint64_t tl_layout_bytes_before(const tl_layout *layout, uint64_t source) {
    uint64_t extent = 0;
    for (size_t i = layout->grid ? layout->grid->axis_count : 0; i-- > 0;) {
        const tl_axis *axis = &layout->grid->axes[i];
        uint64_t step = tl_min(source / axis->stride, axis->count - 1);
        source -= step * axis->stride;
        extent = extent * axis->count + step;
    }
    return extent * layout->extent + tl_min(source, layout->extent);
}

uint64_t tl_layout_seek(const tl_layout *layout, uint64_t source) {
    if (!layout->grid)
        return source;
    uint64_t before = tl_layout_bytes_before(layout, source);
    return tl_layout_row(layout, before / layout->extent).source + before % layout->extent;
}

uint64_t tl_layout_stretch_end(const tl_layout *layout, uint64_t source) {
    if (!layout->grid)
        return layout->extent;
    uint64_t extent = tl_layout_bytes_before(layout, source) / layout->extent;
    uint64_t last = extent - extent % layout->grid->stretch + layout->grid->stretch - 1;
    return tl_layout_row(layout, last).source + layout->extent;
}
