"""SIMD vectors of eight float64 lanes, for compiled code.

LLVM's auto-vectorizer needs long loops, and ours run over a few features or classes. Vectors
support arithmetic and comparison operators, and a scalar operand is broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from stream_nb.kernel.compiler import intrinsic, mark_alias_region

VECTOR_WIDTH = 8
Vector = Any

_FLOATS, _INTS, _BITS = (
    ir.VectorType(value_type, VECTOR_WIDTH)
    for value_type in (ir.DoubleType(), ir.IntType(64), ir.IntType(1))
)


class _VectorType(types.Type):
    def __init__(self, name: str, is_mask: bool) -> None:
        super().__init__(name)
        self.is_mask = is_mask


_vector, _mask = _VectorType("Vector", False), _VectorType("Mask", True)
register_model(_VectorType)(
    lambda manager, value_type: models.PrimitiveModel(
        manager, value_type, _BITS if value_type.is_mask else _FLOATS
    )
)


def pad_length(length: int) -> int:
    return -(-length // VECTOR_WIDTH) * VECTOR_WIDTH


def _emit_splat(builder: Any, value: Any) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, VECTOR_WIDTH), None)
    first = builder.insert_element(vector, value, cgutils.int32_t(0))
    zero_indices = ir.Constant(ir.VectorType(cgutils.int32_t, VECTOR_WIDTH), None)
    return builder.shuffle_vector(first, vector, zero_indices)


def _as_vector(context: Any, builder: Any, value: Any, value_type: types.Type) -> Any:
    if isinstance(value_type, _VectorType):
        return value
    return _emit_splat(builder, context.cast(builder, value, value_type, types.float64))


def _call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, arguments, **options)


def _register_operator(
    function: Any, result: _VectorType, emit: Callable[[Any, Any, Any], Any]
) -> None:
    @type_callable(function)
    def infer_type(_: Any) -> Any:
        return lambda a, b: (
            result if isinstance(a, _VectorType) or isinstance(b, _VectorType) else None
        )

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    for operand_types in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(function, *operand_types)(generate)


def _make_arithmetic(opcode: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: getattr(builder, opcode)(a, b, flags=["contract"])


def _make_comparison(predicate: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.fcmp_ordered(predicate, a, b)


for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(getattr(operator, _name), _vector, _make_arithmetic(_opcode))
    _register_operator(getattr(operator, f"i{_name}"), _vector, _make_arithmetic(_opcode))
for _name, _sign in {"lt": "<", "gt": ">", "eq": "=="}.items():
    _register_operator(getattr(operator, _name), _mask, _make_comparison(_sign))
_register_operator(operator.and_, _mask, lambda builder, a, b: builder.and_(a, b))


@intrinsic
def broadcast_scalar(_: Any, number: Any) -> Any:
    return _vector(number), lambda context, builder, _, operands: _as_vector(
        context, builder, operands[0], number
    )


@intrinsic
def get_lane_indices(_: Any) -> Any:
    return _vector(), lambda *_: ir.Constant(_FLOATS, list(map(float, range(VECTOR_WIDTH))))


@intrinsic
def reduce_any(_: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call_llvm(builder, "vector.reduce.or.v8i1", ir.IntType(1), *arguments)

    return types.boolean(_mask), generate


@intrinsic
def count_lanes(_: Any, mask: Any, lane_count: Any) -> Any:
    """Returns how many of the first `lane_count` lanes are true. It may exceed VECTOR_WIDTH."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = cgutils.intp_t
        bits = builder.zext(builder.bitcast(arguments[0], ir.IntType(VECTOR_WIDTH)), word)
        width = _call_llvm(builder, "umin.i64", word, arguments[1], word(VECTOR_WIDTH))
        return builder.ctpop(builder.and_(bits, builder.not_(builder.shl(word(-1), width))))

    return types.intp(_mask, types.intp), generate


@intrinsic
def select_lanes(_: Any, condition: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return builder.select(*(_as_vector(context, builder, *pair) for pair in pairs))

    return _vector(_mask, a, b), generate


def _get_masked_address(
    context: Any, builder: Any, value_type: Any, array: Any, start: Any
) -> tuple[Any, Any]:
    """Returns the address of `array[start]`, and the mask of the lanes that are in bounds."""
    assert (value_type.ndim, value_type.layout, value_type.dtype) == (1, "C", types.float64)
    fields = context.make_array(value_type)(context, builder, array)
    remaining = _emit_splat(builder, builder.sub(builder.extract_value(fields.shape, 0), start))
    in_bounds = builder.icmp_signed("<", ir.Constant(_INTS, list(range(VECTOR_WIDTH))), remaining)
    return builder.bitcast(builder.gep(fields.data, [start]), _FLOATS.as_pointer()), in_bounds


@intrinsic
def load_masked(_: Any, array: Any, start: Any, fill_value: Any) -> Any:
    """Loads `array[start : start + VECTOR_WIDTH]`. Out-of-bounds lanes get `fill_value`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, in_bounds = _get_masked_address(context, builder, array, *arguments[:2])
        fill_vector = _as_vector(context, builder, arguments[2], fill_value)
        operands = (address, cgutils.int32_t(8), in_bounds, fill_vector)
        return _call_llvm(builder, "masked.load.v8f64.p0", _FLOATS, *operands)

    return _vector(array, types.intp, fill_value), generate


@intrinsic
def store_masked(_: Any, array: Any, start: Any, values: Any) -> Any:
    """Stores the lanes that are in bounds, from `array[start]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, in_bounds = _get_masked_address(context, builder, array, *arguments[:2])
        with builder.if_else(
            builder.extract_element(in_bounds, cgutils.int32_t(VECTOR_WIDTH - 1))
        ) as cases:
            with cases[0]:
                builder.store(arguments[2], address, align=8)
            with cases[1]:
                operands = (arguments[2], address, cgutils.int32_t(8), in_bounds)
                _call_llvm(builder, "masked.store.v8f64.p0", ir.VoidType(), *operands)
        return context.get_dummy_value()

    return types.none(array, types.intp, _vector), generate


def _get_vector_address(
    context: Any, builder: Any, value_type: Any, array: Any, indices: list[Any]
) -> Any:
    fields = context.make_array(value_type)(context, builder, array)
    item = cgutils.get_item_pointer(context, builder, value_type, fields, indices)
    return builder.bitcast(item, _FLOATS.as_pointer())


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Loads at a tuple of indices, without a mask. The last axis must have a `pad_length`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        indices = cgutils.unpack_tuple(builder, arguments[1])
        return builder.load(
            _get_vector_address(context, builder, array, arguments[0], indices), align=8
        )

    return _vector(array, types.UniTuple(types.intp, array.ndim)), generate


@intrinsic
def store_vector(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Stores at a tuple of indices, without a mask. The last axis must have a `pad_length`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        indices = cgutils.unpack_tuple(builder, arguments[1])
        address = _get_vector_address(context, builder, array, arguments[0], indices)
        mark_alias_region(builder.store(arguments[2], address, align=8), "items")
        return context.get_dummy_value()

    return types.none(array, types.UniTuple(types.intp, array.ndim), _vector), generate


@intrinsic
def reduce_sum(_: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (ir.DoubleType(), ir.DoubleType()(-0.0), arguments[0])
        return _call_llvm(builder, "vector.reduce.fadd.v8f64", *operands, fastmath=["reassoc"])

    return types.float64(_vector), generate


@intrinsic
def reduce_max(_: Any, values: Any) -> Any:
    """No lane may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (ir.DoubleType(), arguments[0])
        return _call_llvm(builder, "vector.reduce.fmax.v8f64", *operands, fastmath=["nnan"])

    return types.float64(_vector), generate


def _make_pairwise(opcode: str) -> Any:
    @intrinsic
    def combine(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            indices = ir.VectorType(cgutils.int32_t, VECTOR_WIDTH)
            evens, odds = (
                builder.shuffle_vector(*arguments, indices([*range(start, 2 * VECTOR_WIDTH, 2)]))
                for start in (0, 1)
            )
            return getattr(builder, opcode)(evens, odds)

        return _vector(_vector, _vector), generate

    return combine


# Combine adjacent lanes: the four pairs of the first argument, then those of the second.
sum_pairs, multiply_pairs = _make_pairwise("fadd"), _make_pairwise("fmul")


@intrinsic
def compute_sqrt(_: Any, values: Any) -> Any:
    return _vector(_vector), lambda _, builder, __, operands: _call_llvm(
        builder, "sqrt.v8f64", _FLOATS, *operands
    )


def _make_int_vector(value: int) -> Any:
    return ir.Constant(_INTS, [value] * VECTOR_WIDTH)


@intrinsic
def split_exponent(_: Any, values: Any) -> Any:
    """Returns (m, e) such that each positive value is m 2ᵉ, with m from √½ to √2."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _INTS)
        root_half = builder.bitcast(ir.Constant(_FLOATS, [0.5**0.5] * VECTOR_WIDTH), _INTS)
        # AVX2 has neither an arithmetic shift nor a conversion of int64, so e is biased.
        bias = _make_int_vector(1023 << 52)
        biased = builder.lshr(builder.add(builder.sub(bits, root_half), bias), _make_int_vector(52))
        mantissas = builder.add(builder.sub(bits, builder.shl(biased, _make_int_vector(52))), bias)
        shifted = builder.bitcast(builder.or_(biased, _make_int_vector(1023 + 52 << 52)), _FLOATS)
        exponents = builder.fsub(shifted, ir.Constant(_FLOATS, [2.0**52 + 1023] * VECTOR_WIDTH))
        results = (builder.bitcast(mantissas, _FLOATS), exponents)
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(_vector, 2)(_vector), generate


@intrinsic
def compute_exp2(_: Any, exponents: Any) -> Any:
    """`exponents` must be integers from -1022 to 1023."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Adding 2⁵² moves the integer to the lowest bits of the mantissa.
        shifted = builder.fadd(arguments[0], ir.Constant(_FLOATS, [2.0**52 + 1023] * VECTOR_WIDTH))
        return builder.bitcast(
            builder.shl(builder.bitcast(shifted, _INTS), _make_int_vector(52)), _FLOATS
        )

    return _vector(_vector), generate
