package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	postern "github.com/postern/postern/sdk/go"
)

// listenInGo is the supplier that runs a listener pool.
func listenInGo(ctx context.Context, conn *postern.Connection) {
	err := conn.Listen(ctx, subscription("go"), postern.ListenOptions{}, func(ctx context.Context, request *postern.Received) error {
		time.Sleep(400 * time.Millisecond) // looking up request.Text()
		return conn.Reply(ctx, request, postern.Message{Body: quote{"go", 950}, Properties: map[string]any{"KEY": request.Property("KEY")}})
	})
	if err != nil {
		log.Print(err)
	}
}

// servePush starts the supplier that is a plain web service: the gateway calls
// it, and its answer is the reply.
func servePush(ctx context.Context, conn *postern.Connection) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	var push struct{ Secret string }
	err = conn.Call(ctx, http.MethodPut, subscription("push")+"/push", nil, map[string]string{"url": "http://" + listener.Addr().String()}, &push)
	if err != nil {
		return err
	}
	verifier, err := webhooks.NewWebhook(push.Secret)
	if err != nil {
		return err
	}
	go func() {
		log.Print(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var request postern.Received
			body, err := io.ReadAll(r.Body)
			if err != nil || verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &request) != nil {
				http.Error(w, "this is not a signed message", http.StatusBadRequest)
				return
			}
			time.Sleep(200 * time.Millisecond) // looking up request.Text()
			properties, _ := json.Marshal(map[string]any{"KEY": request.Property("KEY")})
			w.Header().Set("Postern-Properties", string(properties))
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(quote{"push", 1025})
		})))
	}()
	return nil
}

// startTypeScript runs supplier.ts, and returns once it says that it is listening.
func startTypeScript(url string) (kill func(), err error) {
	node := exec.Command("node", "dist/supplier.js", url)
	node.Stderr = os.Stderr
	output, err := node.StdoutPipe()
	if err == nil {
		err = node.Start()
	}
	if err != nil {
		return nil, err
	}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		return nil, fmt.Errorf("the TypeScript supplier did not start: %w", node.Wait())
	}
	return sync.OnceFunc(func() {
		_ = node.Process.Kill()
		_ = node.Wait()
	}), nil
}
