"""Triton's interpreter spends most of its time on types, not values. This spares it the repeated work."""


def remembered(function, key):
    results = {}

    def call(*args):
        if (name := key(*args)) not in results:
            results[name] = function(*args)
        return results[name]

    return call


def speed_up_interpreter(monkeypatch):
    from triton.language import core, semantic
    from triton.runtime import interpreter

    # Its cost is per program, so make them larger. The tests in cuda/ run the real size.
    monkeypatch.setattr("gnnkit.kernels.cuda.launch.WARP", 512)
    # It patches triton.language again at every call of a helper function.
    call, seen = interpreter.InterpretedFunction.__call__, set()

    def call_quickly(self, *args, **kwargs):
        if self in seen:
            return self.rewrite()(*args, **kwargs)
        seen.add(self)
        return call(self, *args, **kwargs)

    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call_quickly)
    # It computes each 32-bit result again in 64 bits, for an assertion that it makes only when debugging.
    monkeypatch.setattr(semantic.TritonSemantic, "binary_op_sanitize_overflow_impl", lambda *_: None)
    for owner, name, key in (
        (interpreter, "_get_np_dtype", lambda kind: kind.name),
        (core.block_type, "with_element_ty", lambda block, kind: (block.name, kind.name)),
        (core.block_type, "to_ir", lambda block, builder: (block.name, id(builder))),
    ):
        monkeypatch.setattr(owner, name, remembered(getattr(owner, name), key))
    build = core.tensor.__init__

    def fields(kind):
        build(blank := object.__new__(core.tensor), None, kind)
        return vars(blank)

    fields_of = remembered(fields, lambda kind: kind.name)
    monkeypatch.setattr(
        core.tensor, "__init__", lambda self, handle, type: vars(self).update(fields_of(type), handle=handle)
    )
