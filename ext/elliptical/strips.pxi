# The screen at work on a strip of rows: which component is likeliest for each, and which others may still count.
# Takes Components from components.pxi, and the forms and their constants from bounds.pxi.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from checks cimport index
from simd.blocks cimport CACHE_LINE, LANES, PANEL, TILE, splat, transpose, vec, vmax, width_of
from simd.singles cimport (
    SINGLES, STRIP, fif_greater, flanes, flog, fsplat, fvec, fvmax, lanes_above, multiply_panel, narrow, pack,
    pack_strip, packing_error, packs, packs_for, panels_for,
)
from elliptical.screen cimport TERMS, Bound, Fall, Screen


cdef enum Grade:
    ROUGH = 0
    FINE = 1
    INCOMPLETE = 2  # fine, for diagonal Gaussians whose rows may have missing cells


cdef struct Strip:
    packs* terms  # z, and as far as the grade needs them, z^2 - usual and a one for each missing cell
    fvec* table  # each component's form
    fvec lengths[TERMS][TILE]  # of each row in each term
    fvec square[TILE]  # |z|^2
    fvec guess[TILE]  # of the likeliest component
    fvec floor[TILE]  # the weighted log-density below which a component does not count


cdef inline index columns_for(index d) noexcept nogil:
    """Those that load_strip needs as scratch."""
    return 2 * (width_of(d) * LANES + 1)


cdef bint load_strip(Components parts, const vec* rows, Grade grade, fvec* z, Strip* strip) noexcept nogil:
    """From STRIP rows in whole vectors. False if one is too far away, or lacks a cell that this grade needs.

    z is scratch, which starts as zeros.
    """
    cdef const Screen* screen = &parts.screen
    cdef index d = parts.d, width = width_of(d), depth = packs_for(d) * TILE, group, run, lane, j, u
    cdef vec square[LANES]
    cdef fvec unused[TILE]
    cdef fvec lowest = fsplat(-INFINITY)
    cdef fvec* missing = z + columns_for(d) // 2 * TILE
    for group in range(STRIP // LANES):
        for run in range(width):
            for lane in range(LANES):
                square[lane] = (rows[(group * LANES + lane) * width + run] - screen.origin[run]) * screen.per_unit[run]
                if grade == INCOMPLETE:  # so that no number overflows into what looks like a missing cell
                    square[lane] = vmax(splat(-FARTHEST), square[lane])
            transpose(square)
            for lane in range(LANES):
                narrow(square[lane], flanes(z + (run * LANES + lane) * TILE) + group * LANES)
    if grade == INCOMPLETE:
        for j in range(d * TILE):
            missing[j] = fif_greater(z[j], lowest, fsplat(0), fsplat(1))
            z[j] = fif_greater(z[j], lowest, z[j], fsplat(0))
        pack_strip(missing, d, strip.terms + 2 * depth, strip.lengths[2], unused)
    pack_strip(z, d, strip.terms, strip.lengths[0], strip.square)
    for lane in range(STRIP):
        if not flanes(strip.square)[lane] < FARTHEST:
            return False
    if parts.diagonal:
        for j in range(d):
            for u in range(TILE):
                z[j * TILE + u] = z[j * TILE + u] * z[j * TILE + u] - screen.usual[j]
        pack_strip(z, d, strip.terms + depth, strip.lengths[1], unused)
    return True


cdef inline void tabulate_terms(
    Components parts, index terms, Strip* strip, const char* ahead, index size
) noexcept nogil:
    cdef index depth = packs_for(parts.d), panels = panels_for(parts.count), panel, term, i, u
    cdef index pace = min(size // (terms * depth * panels) + 1, <index> CACHE_LINE)
    cdef float start = -packing_error(parts.d) / PER_PRODUCT
    cdef const Bound* bounds = parts.screen.bounds
    cdef fvec* table = strip.table
    cdef fvec products[PANEL * TILE]
    cdef fvec best[TILE]
    cdef fvec before[TILE]
    cdef fvec guess[TILE]
    cdef fvec square[TILE]
    cdef fvec lengths[TERMS][TILE]
    cdef fvec value, half = fsplat(0.5)
    cdef float first, roundness, unit, bias
    for u in range(TILE):
        best[u], before[u], guess[u], square[u] = fsplat(-INFINITY), fsplat(-INFINITY), fsplat(0), strip.square[u]
        for term in range(terms):
            lengths[term][u] = strip.lengths[term][u]
    for panel in range(panels):
        for term in range(terms):
            multiply_panel(
                form_of(parts, panel * PANEL, term), strip.terms + term * depth * TILE, depth, start, products,
                ahead, pace,
            )
            ahead += depth * pace
            for i in range(PANEL):
                first, roundness = bounds[i].start, bounds[i].roundness
                unit, bias = bounds[i].units[term], bounds[i].bias
                for u in range(TILE):
                    value = table[i * TILE + u] if term else first + roundness * square[u]
                    table[i * TILE + u] = value = value + unit * (lengths[term][u] * products[i * TILE + u])
                    if term == terms - 1:
                        best[u] = fvmax(bias - half * value, best[u])
        for u in range(TILE):
            guess[u], before[u] = fif_greater(best[u], before[u], fsplat(panel * PANEL), guess[u]), best[u]
        bounds, table = bounds + PANEL, table + PANEL * TILE
    for u in range(TILE):
        strip.guess[u] = guess[u]


cdef void tabulate_forms(Components parts, Grade grade, Strip* strip, const char* ahead, index size) noexcept nogil:
    """Fill the strip's table, and guess from it. Meanwhile fetch `size` bytes from `ahead` on, for the next strip."""
    if grade == ROUGH or not parts.diagonal:  # a literal takes the tests out of the loops
        tabulate_terms(parts, 1, strip, ahead, size)
    else:
        tabulate_terms(parts, 1 + grade, strip, ahead, size)
    cdef index row, k, first, guess
    cdef float value, best
    for row in range(STRIP):  # so far only the panel is known
        guess = first = <index> flanes(strip.guess)[row]
        best = -INFINITY
        for k in range(first, first + PANEL):
            value = 2 * parts.screen.bounds[k].bias - flanes(strip.table)[k * STRIP + row]
            guess, best = k if value > best else guess, max(value, best)
        flanes(strip.guess)[row] = guess


cdef inline uint64_t rows_that_count(const fvec* floor, const fvec* distances, Fall fall, bint student) noexcept nogil:
    """A bit for each row of a strip at which a component no nearer than this may be above the floor."""
    cdef uint64_t mask = 0
    cdef index u
    cdef fvec height
    for u in range(TILE):
        if student:
            height = fall.level - fall.power * flog(fvmax(fall.base + distances[u] * fall.per_dof, fsplat(1)))
        else:
            height = fall.level - fsplat(0.5) * distances[u]
        mask |= lanes_above(height, floor[u]) << u * SINGLES
    return mask


cdef inline void screen_by_forms(
    Components parts, const Strip* strip, bint blurred, bint student, bint uneven, uint64_t* masks, index step
) noexcept nogil:
    """Write each component's survivors, at these steps."""
    cdef const Bound* bound = parts.screen.bounds
    cdef const fvec* table = strip.table
    cdef fvec distances[TILE]
    cdef fvec floor[TILE]
    cdef index K = parts.count, k, u
    for u in range(TILE):
        floor[u] = strip.floor[u]
    for k in range(K):
        for u in range(TILE):
            distances[u] = bound[k].scale * table[k * TILE + u]
            if uneven:
                distances[u] -= bound[k].slack * strip.lengths[1][u]
        masks[k * step] = rows_that_count(floor, distances, bound[k].fall[blurred], student)


cdef void survivors_of_forms(
    Components parts, Grade grade, const Strip* strip, bint blurred, uint64_t* masks, index step
) noexcept nogil:
    cdef bint uneven = parts.diagonal and grade == ROUGH
    if parts.student or uneven:
        screen_by_forms(parts, strip, blurred, parts.student, uneven, masks, step)
    else:  # literals take the tests out of the loop
        screen_by_forms(parts, strip, blurred, False, False, masks, step)


cdef uint64_t survivors_of_whitening(
    Components parts, index k, const Strip* strip, bint blurred, uint64_t mask
) noexcept nogil:
    """Those of the rows in `mask`. A row's own guess is known to survive, and keeps nobody waiting."""
    cdef const Bound* bound = parts.screen.bounds + k
    cdef const pack* panel = parts.screen.triangles + k * parts.screen.triangle_size
    cdef const float* terms = parts.screen.row_terms + 2 * k * panels_for(parts.d) * PANEL
    cdef fvec y[PANEL * TILE]
    cdef fvec distances[TILE]
    cdef fvec total, value, kept = fsplat(1 - given_up(parts.d) - (parts.d + 16) * ROUNDOFF)
    cdef index top = 0, d = parts.d, depth, i, u
    cdef uint64_t others = 0, own
    for u in range(TILE):
        total = strip.guess[u] - fsplat(k)
        others |= lanes_above(total * total, fsplat(0)) << u * SINGLES
        distances[u] = -bound.loss - bound.loss_per_length * strip.square[u]
    own, mask = mask & ~others, mask & others
    while mask and top < d:
        top += PANEL
        depth = packs_for(min(top, d))
        multiply_panel(panel, strip.terms, depth, 0, y, <const char*> panel, 0)
        for u in range(TILE):
            total = fsplat(0)
            for i in range(PANEL):
                value = terms[2 * i] + terms[2 * i + 1] * (strip.lengths[0][u] * y[i * TILE + u])
                total += value * value
            distances[u] += kept * total
        panel, terms = panel + PANEL * depth, terms + 2 * PANEL
        mask &= rows_that_count(strip.floor, distances, bound.fall[blurred], parts.student)
    return mask | own
