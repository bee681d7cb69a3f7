package main

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

// connectRabbitMQ has all senders share a channel, so that the broker can confirm several at once.
func connectRabbitMQ(url, queue string) client {
	open := func() *amqp.Channel {
		conn, err := amqp.Dial(url)
		check(err)
		channel, err := conn.Channel()
		check(err)
		return channel
	}
	out, in := open(), open()
	check(errors.Join(out.Confirm(false), in.Qos(200, 0, false)))
	return client{
		send: func(body string) error {
			confirm, err := out.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(body)})
			if err == nil && !confirm.Wait() {
				err = errors.New("RabbitMQ did not confirm a message")
			}
			return err
		},
		listen: func(ctx context.Context, deliver func(string)) error {
			deliveries, err := in.ConsumeWithContext(ctx, queue, "", false, false, false, false, nil)
			if err != nil {
				return err
			}
			for d := range deliveries {
				deliver(string(d.Body))
				if err := d.Ack(false); err != nil {
					return err
				}
			}
			return in.Close()
		},
	}
}
