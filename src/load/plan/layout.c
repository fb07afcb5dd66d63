#include "load/plan/layout.h"

tl_row tl_pattern_row(const tl_pattern *pattern, uint64_t run) {
    const tl_grid *grid = pattern->grid;
    if (!grid)
        return (tl_row){.axis.count = 1};
    tl_row row = {.target = grid->first_target, .axis = grid->axes[0]};
    row.axis.count -= run % row.axis.count;
    for (size_t i = 0; i < grid->axis_count; i++) {
        const tl_axis *axis = &grid->axes[i];
        uint64_t step = run % axis->count;
        run /= axis->count;
        row.source += step * axis->stride;
        row.target += step * (uint64_t)axis->target_stride;
    }
    return row;
}

uint64_t tl_pattern_bytes_before(const tl_pattern *pattern, uint64_t source) {
    uint64_t run = 0;
    for (size_t i = pattern->grid ? pattern->grid->axis_count : 0; i-- > 0;) {
        const tl_axis *axis = &pattern->grid->axes[i];
        uint64_t step = tl_min(source / axis->stride, axis->count - 1);
        source -= step * axis->stride;
        run = run * axis->count + step;
    }
    return run * pattern->run + tl_min(source, pattern->run);
}

uint64_t tl_pattern_seek(const tl_pattern *pattern, uint64_t source) {
    if (!pattern->grid)
        return source;
    uint64_t before = tl_pattern_bytes_before(pattern, source);
    return tl_pattern_row(pattern, before / pattern->run).source + before % pattern->run;
}

uint64_t tl_pattern_stretch_end(const tl_pattern *pattern, uint64_t source) {
    if (!pattern->grid)
        return pattern->run;
    uint64_t run = tl_pattern_bytes_before(pattern, source) / pattern->run;
    uint64_t last = run - run % pattern->grid->stretch + pattern->grid->stretch - 1;
    return tl_pattern_row(pattern, last).source + pattern->run;
}
