"""Structs whose fields both Python and compiled code can read and write.

Passing an array to numba costs about 50 ns, and a model has dozens. A native struct is passed as
one address instead. Its header stores each scalar, and the address and shape of each array. The
Python object owns the arrays.
"""

import inspect
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin

import numpy as np
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from stream_nb.kernel.compiler import mark_alias_region


class NativeStructType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, types.Type]]) -> None:
        super().__init__(name)
        self.fields = fields


class NativeStruct:
    """Fields annotated as int, float, an alias from `arrays` or another native struct are visible
    to compiled code. A subclass extends its parent's layout, so it can be passed as the parent."""

    _numba_type_: ClassVar[NativeStructType] = NativeStructType("NativeStruct", {})
    _word_count: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        fields = dict(cls._numba_type_.fields)
        for name, annotation in inspect.get_annotations(cls).items():
            if (field_type := _get_numba_type(annotation)) is not None:
                fields[name] = (cls._word_count, field_type)
                setattr(cls, name, _make_field_property(name, cls._word_count, field_type))
                cls._word_count += 1 + getattr(field_type, "ndim", 0)
        cls._numba_type_ = NativeStructType(f"{cls.__module__}.{cls.__name__}", fields)

    def __init__(self) -> None:
        header = np.zeros(self._word_count, np.int64)  # Arrays start empty.
        self._ints, self._floats = header.data, header.view(np.float64).data
        self.address = header.ctypes.data

    def get_header(self) -> np.ndarray:
        """Returns a writable view of the scalars and array descriptors."""
        return np.frombuffer(self._ints, np.int64)

    def __deepcopy__(self, memo: object) -> Self:
        raise TypeError("cannot copy a NativeStruct: the copy would alias the original's arrays")


def make_address_cast(cls: type[NativeStruct]) -> Any:
    """Returns an intrinsic that casts an address to an instance of `cls`."""

    @intrinsic
    def cast_address(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], cgutils.voidptr_t)

        return cls._numba_type_(types.intp), generate

    return cast_address


def _get_numba_type(annotation: Any) -> types.Type | None:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1]
    if isinstance(annotation, type) and issubclass(annotation, NativeStruct):
        return annotation._numba_type_
    return {int: types.int64, float: types.float64}.get(annotation)


def _make_field_property(name: str, word: int, field_type: types.Type) -> object:
    if field_type == types.int64:
        return property(
            lambda owner: owner._ints[word],
            lambda owner, value: owner._ints.__setitem__(word, value),
        )
    if field_type == types.float64:
        return property(
            lambda owner: owner._floats[word],
            lambda owner, value: owner._floats.__setitem__(word, float(value)),
        )

    def set_reference(owner: NativeStruct, value: Any) -> None:
        if isinstance(value, NativeStruct):
            owner._ints[word] = value.address
        else:
            if (value.dtype, value.ndim) != layout or not value.flags.c_contiguous:
                raise TypeError(f"{name} must be {field_type}")
            owner._ints[word] = value.ctypes.data
            for index, length in enumerate(value.shape, word + 1):
                owner._ints[index] = length
        vars(owner)[name] = value

    layout = (
        (as_dtype(field_type.dtype), field_type.ndim)
        if isinstance(field_type, types.Array)
        else None
    )
    return property(lambda owner: vars(owner).get(name), set_reference)


register_model(NativeStructType)(models.OpaqueModel)
typeof_impl.register(NativeStruct)(lambda value, _: value._numba_type_)


@unbox(NativeStructType)
def _unbox_struct(_: NativeStructType, value: Any, context: Any) -> NativeValue:
    address = context.pyapi.object_getattr_string(value, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = NativeStructType

    def resolve(self, value: Any, attr: str) -> types.Type | None:
        return value.fields[attr][1] if attr in value.fields else None


def _get_word_address(builder: Any, header: Any, word: int, of_type: Any) -> Any:
    return builder.bitcast(builder.gep(header, [cgutils.intp_t(8 * word)]), of_type.as_pointer())


def _load_word(builder: Any, header: Any, word: int, of_type: Any) -> Any:
    return mark_alias_region(
        builder.load(_get_word_address(builder, header, word, of_type)), "header"
    )


@lower_getattr_generic(NativeStructType)
def _get_field(context: Any, builder: Any, owner: NativeStructType, header: Any, name: str) -> Any:
    # A function that reads struct fields loops over a few features or classes, where unrolling
    # costs more than it saves, so it is optimized for size. Put a long loop in a separate function
    # that takes only arrays.
    builder.function.attributes.add("optsize")
    word, field_type = owner.fields[name]
    if not isinstance(field_type, types.Array):
        return _load_word(builder, header, word, context.get_value_type(field_type))
    array = context.make_array(field_type)(context, builder)
    data = _load_word(builder, header, word, array.data.type)
    shape = [
        _load_word(builder, header, word + 1 + axis, cgutils.intp_t)
        for axis in range(field_type.ndim)
    ]
    strides = [cgutils.intp_t(field_type.dtype.bitwidth // 8)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, data, shape, strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@lower_setattr_generic(NativeStructType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (owner, value_type), (header, value) = signature.args, arguments
    word, field_type = owner.fields[name]
    if isinstance(field_type, types.Array):
        array = context.make_array(value_type)(context, builder, value)
        values = [array.data, *cgutils.unpack_tuple(builder, array.shape)]
    else:
        values = [context.cast(builder, value, value_type, field_type)]
    for index, item in enumerate(values, word):
        builder.store(item, _get_word_address(builder, header, index, item.type))
