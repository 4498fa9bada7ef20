# What every forward kernel does to its sums: bias, multiply, add, activation, then one rounding.

cdef enum:
    COMPENSATION, BIAS, MULTIPLY, ADD, MASK, OPERANDS

cdef struct Pass:  # one row of pixels
    address sums
    i64 sums_step
    address operands[OPERANDS]  # zero where absent
    i64 steps[OPERANDS]
    address bytes  # where 8-bit results go straight to the target; else zero
    i64 bytes_step
    i64 pixels
    i64 width  # bytes of channels


cdef inline vf exp_of_negative(vf x) noexcept nogil:
    """exp(x) for x <= 0, as 2^n exp(r) with |r| <= ln(2) / 2."""
    x = vmax(vsplat(-110), x)
    cdef vf n = round_to_even(x * vsplat(1.4426950408889634))
    # ln(2) in two parts; the first is short enough for its product with n to be exact.
    cdef vf r = vfma(n, vsplat(-1.4286068203094173e-06), vfma(n, vsplat(-0.693145751953125), x))
    cdef vf series = vfma(r, vsplat(1.0 / 5040), vsplat(1.0 / 720))
    series = vfma(vfma(vfma(series, r, vsplat(1.0 / 120)), r, vsplat(1.0 / 24)), r, vsplat(1.0 / 6))
    series = vfma(vfma(series, r, vsplat(0.5)), r * r, r) + vsplat(1)
    # Scaling in two steps lets the result fall gradually into the subnormals.
    return series * vfrom_bits(vleft(vwrapping_add(vtruncate(n), visplat(127 + 64)), 23)) * vsplat(2.0 ** -64)


cdef vf sigmoid(vf z) noexcept nogil:
    cdef vf small = exp_of_negative(-absolute(z))
    return vselect(vgreater(z, vsplat(0)), vsplat(1), small) / (vsplat(1) + small)


cdef vf pade_sigmoid(vf z) noexcept nogil:
    """(tanh(z / 2) + 1) / 2 by the 7/8 approximant, which turns back past 4.97: clamp on the argument."""
    cdef vf x = z * vsplat(0.5), s = x * x
    cdef vf odd = vfma(vfma(vfma(vsplat(36), s, vsplat(6930)), s, vsplat(270270)), s, vsplat(2027025))
    cdef vf even = vfma(vfma(vfma(s + vsplat(630), s, vsplat(51975)), s, vsplat(945945)), s, vsplat(2027025))
    cdef vf tanh = vselect(vgreater(x, vsplat(4.97)), vsplat(1), x * odd / even)
    return vfma(vselect(vgreater(vsplat(-4.97), x), vsplat(-1), tanh), vsplat(0.5), vsplat(0.5))


cdef inline vi add_integers(bint float_sums, const Pass* p, i64 c, vi* overflow) noexcept nogil:
    """An integer sum with its compensation and bias. A negative lane in `overflow` has left s32."""
    cdef vi bias, total = vtruncate(vload(p.sums + c)) if float_sums else vbits(vload(p.sums + c))
    if p.operands[COMPENSATION]:
        total = vwrapping_add(total, vbits(vload(p.operands[COMPENSATION] + c)))
    if p.operands[BIAS]:
        bias = vbits(vload(p.operands[BIAS] + c))
        overflow[0] |= ~(total ^ bias) & (total ^ vwrapping_add(total, bias))
        total = vwrapping_add(total, bias)
    return total


cdef inline vf post_ops(bint simple, bint integer, int activation, const Pass* p, i64 c, vf v) noexcept nogil:
    if not integer and p.operands[BIAS]:
        v += vload(p.operands[BIAS] + c)
    if integer or not simple and p.operands[MULTIPLY]:
        v *= vload(p.operands[MULTIPLY] + c)
    if not simple and p.operands[ADD]:
        v += vload(p.operands[ADD] + c)
    if not simple and p.operands[MASK]:
        vstore(p.operands[MASK] + c, vselect(vgreater(v, vsplat(0)), vsplat(1), vsplat(0)))
    if activation == RELU:
        return vmax(vsplat(0), v)
    if not simple and activation != IDENTITY:
        return sigmoid(v) if activation == SIGMOID else pade_sigmoid(v)
    return v


cdef inline void next_pixel(bint simple, Pass* p) noexcept nogil:
    cdef int k
    p.sums += p.sums_step
    p.bytes += p.bytes_step
    for k in range(0 if simple else OPERANDS):
        p.operands[k] += p.steps[k]


cdef inline vf saturated(vf v, vf zero_point, vf lowest) noexcept nogil:
    return vmin(vmax(v + zero_point, lowest), lowest + vsplat(255))


cdef inline vi post_process(bint integer, bint simple, const Job* job, const Pass* row) noexcept nogil:
    """A negative lane in the result is an s32 overflow."""
    cdef Pass p = row[0]
    cdef int activation = job.epilogue.activation
    cdef bint saturate = item_size(job.target.type) == 1, float_sums = job.word == FLOAT_WORD
    cdef vf v, zero_point = vsplat(job.epilogue.zero_point)
    cdef vf lowest = vsplat(0 if job.target.type == U8 else -128)
    cdef vi total, overflow = visplat(0)
    cdef i64 _pixel, c
    for _pixel in range(p.pixels):
        for c from 0 <= c < p.width by VECTOR:
            if not integer:
                vstore(p.sums + c, post_ops(simple, False, activation, &p, c, vload(p.sums + c)))
                continue
            total = add_integers(float_sums, &p, c, &overflow)
            v = vfrom_bits(total)
            if p.operands[MULTIPLY]:
                v = post_ops(simple, True, activation, &p, c, vto_float(total))
                v = round_to_even(saturated(v, zero_point, lowest)) if saturate else v + zero_point
            vstore(p.sums + c, v)
        next_pixel(simple, &p)
    return overflow


cdef inline vi requantise(bint float_sums, const Job* job, const Pass* row) noexcept nogil:
    """The simple steps, straight into the target's bytes. A last, partial vector steps back."""
    cdef Pass p = row[0]
    cdef int activation = job.epilogue.activation
    cdef vf v, zero_point = vsplat(job.epilogue.zero_point)
    cdef vf lowest = vsplat(0 if job.target.type == U8 else -128)
    cdef vi overflow = visplat(0)
    cdef i64 _pixel, c, start
    for _pixel in range(p.pixels):
        for start from 0 <= start < p.width by VECTOR:
            c = min(start, p.width - VECTOR)
            v = post_ops(True, True, activation, &p, c, vto_float(add_integers(float_sums, &p, c, &overflow)))
            vstore8(p.bytes + (c >> 2), vbits(saturated(v, zero_point, lowest) + vsplat(ROUNDER)))
        next_pixel(True, &p)
    return overflow


cdef vi post_process_row(const Job* job, const Pass* p, bint simple) noexcept nogil:
    if p.bytes:
        return requantise(True, job, p) if job.word == FLOAT_WORD else requantise(False, job, p)
    if not simple:
        return post_process(job.epilogue.integer, False, job, p)
    return post_process(True, True, job, p) if job.epilogue.integer else post_process(False, True, job, p)


cdef bint is_simple(const Epilogue* e) noexcept nogil:
    """At most a bias, an integer sum's scale and ReLU, the same for every pixel."""
    if e.add.slot != ABSENT or e.mask.slot != ABSENT or e.multiply.slot != ABSENT and not e.integer:
        return False
    return e.activation <= RELU and e.bias.stride[W] == 0 and e.multiply.stride[W] == 0


cdef Patch fetch_operand(Scratch* scratch, int bin, const View* view, Region region) noexcept nogil:
    """An operand that repeats along an axis is fetched once."""
    cdef int axis
    for axis in range(5):
        if axis != C and view.stride[axis] == 0:
            region.span[axis] = Span(0, 1)
    cdef Patch patch = fetch(scratch, bin, view, region, float_vectors())
    for axis in range(5):
        if axis != C and view.stride[axis] == 0:
            patch.stride[axis] = 0
    return patch


cdef inline bint has_post_ops(const Epilogue* e) noexcept nogil:
    return e.activation != IDENTITY or max(
        e.compensation.slot, e.bias.slot, e.multiply.slot, e.add.slot, e.mask.slot
    ) != ABSENT


cdef bint apply_post_ops(const Job* job, const Patch* sums, Region region, Scratch* scratch) noexcept nogil:
    """Returns whether it has stored the results as well."""
    cdef const Epilogue* e = &job.epilogue
    cdef const View* views[OPERANDS]
    views[:] = [&e.compensation, &e.bias, &e.multiply, &e.add, &e.mask]
    cdef Patch operands[OPERANDS]
    cdef Pass p
    cdef int k
    memset(operands, 0, sizeof(operands))
    for k in range(OPERANDS):
        if views[k].slot != ABSENT and k == MASK:
            operands[k] = new_patch(scratch, OPERAND_BINS + k, &region, F32, VECTOR)
        elif views[k].slot != ABSENT:
            operands[k] = fetch_operand(scratch, OPERAND_BINS + k, views[k], region)
        p.steps[k] = operands[k].stride[W]
    p.sums_step, p.pixels, p.width = sums.stride[W], length(region.span[W]), 4 * length(region.span[C])
    cdef i64 n, d, h, c = region.span[C].start, w = region.span[W].start
    cdef vi overflow = visplat(0)
    cdef Patch target = patch_of(scratch, &job.target)
    cdef bint simple = is_simple(e), stores = simple and e.integer and p.width >= VECTOR
    stores &= item_size(target.type) == 1 and target.stride[C] == 1 and not is_blocked(&job.target)
    p.bytes_step = target.stride[W] if stores else 0
    for n in range(region.span[N].start, region.span[N].stop):
        for d in range(region.span[D].start, region.span[D].stop):
            for h in range(region.span[H].start, region.span[H].stop):
                p.sums, p.bytes = at(sums, n, c, d, h, w), at(&target, n, c, d, h, w) if stores else 0
                for k in range(OPERANDS):
                    p.operands[k] = at(&operands[k], n, c, d, h, w) if views[k].slot != ABSENT else 0
                overflow |= post_process_row(job, &p, simple)
    if e.integer and any_negative(overflow):
        scratch.alarm = True
    if e.mask.slot != ABSENT:
        store_region(scratch, &e.mask, &operands[MASK], region)
    return stores


cdef void finish(const Job* job, const Patch* sums, Region region, Scratch* scratch) noexcept nogil:
    if has_post_ops(&job.epilogue) or job.epilogue.integer and job.word == FLOAT_WORD:
        if apply_post_ops(job, sums, region, scratch):
            return
    if not job.target.in_place:
        store_region(scratch, &job.target, sums, region)
