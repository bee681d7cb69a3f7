// Price-buster is a shop that asks three slow suppliers for a price at once, and
// answers within a fixed time with whatever has come. Start it with ./run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	postern "github.com/postern/postern/sdk/go"
)

const (
	quotes    = "topics/quotes"
	answers   = "queues/answers"
	suppliers = 3
)

type quote struct {
	Supplier string `json:"supplier"`
	Cents    int    `json:"cents"`
}

func subscription(supplier string) string { return quotes + "/subscriptions/" + supplier }

func main() {
	url := flag.String("url", "http://127.0.0.1:7470", "a gateway that has --push-allow 127.0.0.1/32")
	deadline := flag.Duration("deadline", 1500*time.Millisecond, "how long a customer waits")
	flag.Parse()
	if err := run(*url, *deadline); err != nil {
		log.Fatal(err)
	}
}

func run(url string, deadline time.Duration) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	conn, err := postern.Connect(postern.Config{URLs: []string{url}})
	if err != nil {
		return err
	}
	for _, path := range []string{quotes, subscription("push"), subscription("go"), subscription("typescript"), answers} {
		if err := conn.Call(ctx, http.MethodPut, path, nil, nil, nil); err != nil {
			return err
		}
	}
	go listenInGo(ctx, conn)
	if err := servePush(ctx, conn); err != nil {
		return err
	}
	kill, err := startTypeScript(url)
	if err != nil {
		return err
	}
	defer kill()

	s := shop{conn, deadline}
	round := func(title string) error {
		fmt.Println(title)
		return errors.Join(show(ctx, "request", s.askWithRequest), show(ctx, "selector", s.askWithSelector))
	}
	if err := round("With three suppliers:"); err != nil {
		return err
	}
	kill()
	return round("With the TypeScript supplier dead:")
}

func show(ctx context.Context, way string, ask func(context.Context, string) ([]quote, error)) error {
	start := time.Now()
	offers, err := ask(ctx, "pizza")
	if err != nil {
		return err
	}
	fmt.Printf("  %-8s  %d quotes in %.1f s:", way, len(offers), time.Since(start).Seconds())
	for _, offer := range offers {
		fmt.Printf("  %s %.2f", offer.Supplier, float64(offer.Cents)/100)
	}
	fmt.Println()
	return nil
}
