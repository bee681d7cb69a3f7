package filter

import "github.com/postern/postern/sdk/guest/go/internal/abi"

var instance configured

func init() {
	abi.OnConfigure(func(config []byte) (err error) {
		if registered != nil {
			instance, err = registered(config)
		}
		return err
	})
}

//go:wasmexport postern_filter
func run(_, size int32) int32 {
	if instance == nil {
		panic(unregistered)
	}
	switch keep, err := instance(abi.Read(size)); {
	case err != nil:
		return abi.Fail(err)
	case keep:
		return 1
	default:
		return 0
	}
}
