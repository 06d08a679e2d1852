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
    return Places(
#for view in views
        p.${view.name}_base{% for axis in range(row_axes) %} + index${axis} * p.${view.name}_stride${axis}{% endfor %},
#endfor
    );
}

#for view in views[:-1]
#set step = view.column_stride
fn load_${view.name}(row_start: i32, column: i32) -> ${"vec4<" ~ view.lane ~ ">" if width == 4 else view.lane} {
    let at = row_start + column * ${step};
#if width == 1
    return ${view.name}[at];
#elif view.as_vectors
    return ${view.name}[at >> 2u];
#elif step == "0"
    return vec4(${view.name}[at]);
#else
    return vec4(${view.name}[at], ${view.name}[at + ${step}], ${view.name}[at + 2 * ${step}], ${view.name}[at + 3 * ${step}]);
#endif
}
#endfor

fn formula(result: ${result}{% for view in operands %}, ${view.name}: ${view.lane}{% endfor %}) -> ${output.lane} {
#for statement in formula
    ${statement}
#endfor
}

fn finish(places: Places, column: i32, results: Results) {
#for view in operands
    let ${view.name}_here = load_${view.name}(places.${view.name}, column);
#endfor
    let at = places.${output.name} + column * ${output.column_stride};
#if width == 1
    ${output.name}[at] = formula(results{% for view in operands %}, ${view.name}_here{% endfor %});
#else
    let values = vec4(
#for i in range(4)
        formula(results[${i}]{% for view in operands %}, ${view.name}_here[${i}]{% endfor %}),
#endfor
    );
#if output.as_vectors
    ${output.name}[at >> 2u] = values;
#else
#for i in range(4)
    ${output.name}[at + ${i} * ${output.column_stride}] = values[${i}];
#endfor
#endif
#endif
}
