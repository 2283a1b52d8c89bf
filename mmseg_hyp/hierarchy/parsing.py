"""Parse a hierarchy from YAML."""

from collections.abc import Iterator

import yaml

from mmseg_hyp.errors import InputError

#: The maximum number of groups above a class. WordNet, the deepest common tree, has under 20.
MAX_DEPTH = 32

Branch = tuple[str, ...]


def parse_branches(document: bytes | str) -> list[Branch]:
    """Return the path of each class: its groups from the top down, followed by its name.

    This walks YAML's node graph instead of loading the document. Loading would convert names such
    as ``no`` and ``1`` to other types, drop a repeated key, and expand aliases.
    """
    try:
        root = yaml.compose(document, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f'not valid YAML: {error}') from None
    except RecursionError:
        raise InputError(f'the tree is nested deeper than {MAX_DEPTH} groups') from None
    if root is None or isinstance(root, yaml.ScalarNode):
        raise InputError('expected lines such as "vehicle: [car, truck]"')
    return list(_branches(root, (), set(), set()))


def _branches(
    node: yaml.Node, parents: Branch, visited: set[int], groups: set[Branch]
) -> Iterator[Branch]:
    """Yield the paths of the classes below ``node``, and record the nodes and groups visited."""
    line = f'line {node.start_mark.line + 1}'
    if id(node) in visited:
        raise InputError(f'{line}: an alias repeats this entry, but a class has only one place')
    visited.add(id(node))
    if len(parents) > MAX_DEPTH:
        raise InputError(f'{line}: the tree is nested deeper than {MAX_DEPTH} groups')

    if isinstance(node, yaml.ScalarNode):
        yield (*parents, _name(node))
    elif not node.value:
        owner = f'the group {parents[-1]!r}' if parents else 'the tree'
        raise InputError(f'{line}: {owner} has no classes')
    elif isinstance(node, yaml.SequenceNode):
        for child in node.value:
            yield from _branches(child, parents, visited, groups)
    else:
        for key, children in node.value:
            path = (*parents, _name(key))
            if path in groups:
                raise InputError(f'line {key.start_mark.line + 1}: {path[-1]!r} is repeated')
            groups.add(path)
            if children.value == '':  # A key without a value, such as "sky:", is a class.
                yield path
            else:
                yield from _branches(children, path, visited, groups)


def _name(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise InputError(f'line {node.start_mark.line + 1}: expected a name')
    return ' '.join(node.value.split())
