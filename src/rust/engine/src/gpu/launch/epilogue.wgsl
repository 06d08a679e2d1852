// The step's output as rows and columns: `locate` finds a row in every view, and `finish` runs the formula on
// `width` neighbouring results and stores them.

#include "math"
#set output = views[-1]
#set operands = views | selectattr("is_operand") | list

alias Results = ${"vec4<" ~ result ~ ">" if width == 4 else result};

struct Places {
#for view in views
    ${view.name}: i32,
#endfor
}

fn locate(row: i32) -> Places {
    var rest = row;
#for axis in range(1, row_axes) | reverse
    let outer${axis} = quotient(rest, p.size${axis});
    let index${axis} = rest - outer${axis} * p.size${axis};
    rest = outer${axis};
#endfor
    let index0 = rest;
    var places: Places;
#for view in views
    places.${view.name} = p.${view.name}_base;
#for axis in range(row_axes)
    places.${view.name} += index${axis} * p.${view.name}_stride${axis};
#endfor
#endfor
    return places;
}

#for view in views[:-1]
#set step = view.column_stride
fn load_${view.name}(row_start: i32, column: i32) -> ${"vec4<" ~ view.type ~ ">" if width == 4 else view.type} {
    let at = row_start + column * ${step};
#if width == 1
    return read_${view.name}(at);
#elif view.as_vectors
    return read_${view.name}(at >> 2u);
#elif step == "0"
    return vec4(read_${view.name}(at));
#else
    return vec4(read_${view.name}(at), read_${view.name}(at + ${step}), read_${view.name}(at + 2 * ${step}), read_${view.name}(at + 3 * ${step}));
#endif
}
#endfor

fn formula(result: ${result}{% for view in operands %}, ${view.name}: ${view.type}{% endfor %}) -> ${output.type} {
#for statement in formula
    ${statement}
#endfor
}

// What the formula reads for `width` results. A kernel may load them well before it has the results.
struct Operands {
    none: i32,
#for view in operands
    ${view.name}: ${"vec4<" ~ view.type ~ ">" if width == 4 else view.type},
#endfor
}

fn load_operands(places: Places, column: i32) -> Operands {
    return Operands(0{% for view in operands %}, load_${view.name}(places.${view.name}, column){% endfor %});
}

fn finish(places: Places, column: i32, results: Results) {
    finish_with(places, column, results, load_operands(places, column));
}

fn finish_with(places: Places, column: i32, results: Results, given: Operands) {
    let at = places.${output.name} + column * ${output.column_stride};
#if width == 1
    write_${output.name}(at, formula(results{% for view in operands %}, given.${view.name}{% endfor %}));
#else
    let values = vec4(
#for i in range(4)
        formula(results[${i}]{% for view in operands %}, given.${view.name}[${i}]{% endfor %}),
#endfor
    );
#if output.as_vectors
    write_${output.name}(at >> 2u, values);
#else
#for i in range(4)
    write_${output.name}(at + ${i} * ${output.column_stride}, values[${i}]);
#endfor
#endif
#endif
}
