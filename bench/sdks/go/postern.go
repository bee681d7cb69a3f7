package main

import (
	"context"

	postern "github.com/postern/postern/sdk/go"
)

func connectPostern(url, queue string) client {
	conn, err := postern.Connect(postern.Config{URLs: []string{url}})
	check(err)
	path := "queues/" + queue
	return client{
		send: func(body string) error {
			_, err := conn.Send(context.Background(), path, postern.Message{Body: body})
			return err
		},
		listen: func(ctx context.Context, deliver func(string)) error {
			return conn.Listen(ctx, path, postern.ListenOptions{}, func(_ context.Context, m *postern.Received) error {
				deliver(m.Text())
				return nil
			})
		},
	}
}
