package shape_test

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Other programs build on each line of testdata/api.txt. Add lines to it, but never
// change or remove one.
func TestThePublicAPIIsKept(t *testing.T) {
	data, err := os.ReadFile("testdata/api.txt")
	require.NoError(t, err)
	var found []string
	eachSource(t, func(dir string, file *ast.File, _ []string) {
		if dir == "engine" || dir == "server" {
			for _, line := range exports(file) {
				found = append(found, dir+": "+line)
			}
		}
	})
	slices.Sort(found)
	assert.Equal(t, strings.Split(strings.TrimSpace(string(data)), "\n"), found)
}

// exports has a line for each exported name, with all of it that a caller relies on.
func exports(file *ast.File) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if name := decl.Name.Name; ast.IsExported(name) && (decl.Recv == nil || hasExportedName(decl.Recv.List[0].Type)) {
				if decl.Recv != nil {
					name = typeList(decl.Recv) + "." + name
				}
				add("%s", strings.TrimSpace("func "+name+typeList(decl.Type.Params)+" "+typeList(decl.Type.Results)))
			}
		case *ast.GenDecl:
			var value string // a constant without one repeats the one before
			for i, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					if spec.Name.IsExported() {
						lines = append(lines, typeLines(spec)...)
					}
				case *ast.ValueSpec:
					for j, name := range spec.Names {
						if decl.Tok == token.CONST && spec.Values != nil {
							value = " = " + types.ExprString(spec.Values[j])
							if spec.Type != nil {
								value = " " + types.ExprString(spec.Type) + value
							}
						}
						if name.IsExported() {
							add("%s %s%s", decl.Tok, name, strings.ReplaceAll(value, "iota", fmt.Sprint(i)))
						}
					}
				}
			}
		}
	}
	return lines
}

func typeLines(spec *ast.TypeSpec) []string {
	record, ok := spec.Type.(*ast.StructType)
	if !ok {
		return []string{fmt.Sprintf("type %s %s", spec.Name, types.ExprString(spec.Type))}
	}
	lines := []string{fmt.Sprintf("type %s struct", spec.Name)}
	for _, field := range record.Fields.List {
		if field.Names == nil {
			lines = append(lines, fmt.Sprintf("type %s, embedded %s", spec.Name, types.ExprString(field.Type)))
		}
		for _, name := range field.Names {
			if name.IsExported() {
				lines = append(lines, fmt.Sprintf("type %s, field %s %s", spec.Name, name, types.ExprString(field.Type)))
			}
		}
	}
	return lines
}

// typeList leaves out the names of parameters, which are free to change.
func typeList(fields *ast.FieldList) string {
	if fields == nil {
		return ""
	}
	var list []string
	for _, field := range fields.List {
		list = append(list, slices.Repeat([]string{types.ExprString(field.Type)}, max(len(field.Names), 1))...)
	}
	return "(" + strings.Join(list, ", ") + ")"
}
