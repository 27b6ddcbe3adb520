"""The Protobuf messages in which the CEL library gives and takes a tree.

Its wheel has no Python classes for them. These are the fields that we use, with their numbers in
the CEL specification's syntax.proto and checked.proto.
"""

from functools import cache
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from streamtrain.expressions.definition import ExpressionError

_PACKAGE = "cel.expr"
# Each field's number and type. A type in a list is repeated.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "ParsedExpr": {"expr": (2, "Expr"), "source_info": (3, "SourceInfo")},
    "CheckedExpr": {"type_map": (3, ["TypeEntry"])},
    "SourceInfo": {"positions": (4, ["Position"])},
    "Position": {"id": (1, "int64"), "offset": (2, "int32")},
    "Expr": {
        "id": (2, "int64"),
        "constant": (3, "Constant"),
        "ident": (4, "Ident"),
        "select": (5, "Select"),
        "call": (6, "Call"),
        "list": (7, "List"),
        "struct": (8, "Struct"),
        "comprehension": (9, "Comprehension"),
    },
    "Constant": {
        "null": (1, "int32"),
        "bool": (2, "bool"),
        "int": (3, "int64"),
        "uint": (4, "uint64"),
        "double": (5, "double"),
        "string": (6, "string"),
        "bytes": (7, "bytes"),
    },
    "Ident": {"name": (1, "string")},
    "Select": {"operand": (1, "Expr"), "field": (2, "string"), "test_only": (3, "bool")},
    "Call": {"target": (1, "Expr"), "function": (2, "string"), "args": (3, ["Expr"])},
    "List": {"elements": (1, ["Expr"])},
    "Struct": {"message_name": (1, "string"), "entries": (2, ["Entry"])},
    "Entry": {"id": (1, "int64"), "key": (3, "Expr"), "value": (4, "Expr")},
    "Comprehension": {
        "iter_var": (1, "string"),
        "iter_range": (2, "Expr"),
        "accu_var": (3, "string"),
        "accu_init": (4, "Expr"),
        "loop_condition": (5, "Expr"),
        "loop_step": (6, "Expr"),
        "result": (7, "Expr"),
    },
    "TypeEntry": {"id": (1, "int64"), "type": (2, "Type")},
    "Type": {
        "null": (2, "int32"),
        "primitive": (3, "int32"),
        "well_known": (5, "int32"),
        "list": (6, "ListType"),
        "map": (7, "Unread"),
        "type": (11, "Unread"),
    },
    "ListType": {"element": (1, "Type")},
    "Unread": {},
}


def new(name: str) -> Any:
    descriptor = _pool().FindMessageTypeByName(f"{_PACKAGE}.{name}")
    return message_factory.GetMessageClass(descriptor)()


def unpacked(name: str, content: bytes) -> Any:
    message = new(name)
    try:
        message.ParseFromString(any_pb2.Any.FromString(content).value)
    except DecodeError:
        raise ExpressionError("it is nested too deeply; write it more simply") from None
    return message


def packed(message: Any) -> bytes:
    envelope = any_pb2.Any()
    envelope.Pack(message)
    return bytes(envelope.SerializeToString())


@cache
def _pool() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="trees.proto", package=_PACKAGE)
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            field = message.field.add(name=name, number=number, label=kinds.LABEL_OPTIONAL)
            if isinstance(declared, list):
                field.label = kinds.LABEL_REPEATED
                [declared] = declared
            if declared in _MESSAGES:
                field.type = kinds.TYPE_MESSAGE
                field.type_name = f".{_PACKAGE}.{declared}"
            else:
                field.type = getattr(kinds, f"TYPE_{declared.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
