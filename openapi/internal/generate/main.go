// Generate writes openapi.json into the current directory.
package main

import (
	"log"
	"os"

	"github.com/postern/postern/httpapi"
)

func main() {
	spec, err := httpapi.Spec()
	if err == nil {
		err = os.WriteFile("openapi.json", spec, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}
