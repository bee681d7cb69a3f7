package selectors_test

import (
	"errors"
	"fmt"

	"github.com/postern/postern/selectors"
)

func Example() {
	selector, err := selectors.Parse("region in ('uk', 'eu') and (total * 1.2 > 100)")
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(selector)

	for _, properties := range []map[string]any{
		{"region": "eu", "total": 90},
		{"region": "eu", "total": "90"},
	} {
		fmt.Println(selector.Matches(func(name string) any { return properties[name] }))
	}
	// Output:
	// region IN ('eu', 'uk') AND total * 1.2 > 100
	// true
	// false
}

func ExampleError() {
	_, err := selectors.Parse("région != 'eu'")
	if invalid, ok := errors.AsType[*selectors.Error](err); ok {
		fmt.Println(invalid.Position)
		fmt.Println(invalid)
	}
	// Output:
	// 8
	// invalid selector at position 8: unexpected "!=": write <> for "not equal"
}
