package main

import (
	"context"
	"crypto/rand"
	"time"

	postern "github.com/postern/postern/sdk/go"
)

type shop struct {
	conn     *postern.Connection
	deadline time.Duration
}

// askWithRequest leaves the reply queue and the waiting to the gateway.
func (s shop) askWithRequest(ctx context.Context, item string) ([]quote, error) {
	replies, err := s.conn.Request(ctx, quotes, postern.RequestOptions{Replies: suppliers, Wait: s.deadline}, postern.Message{Body: item})
	if err != nil {
		return nil, err
	}
	offers := make([]quote, len(replies))
	for i, reply := range replies {
		if err := reply.Decode(&offers[i]); err != nil {
			return nil, err
		}
	}
	return offers, nil
}

// askWithSelector is the classic JMS way: all customers share one reply queue,
// and each picks out its own answers by a key that the suppliers copy.
func (s shop) askWithSelector(ctx context.Context, item string) (offers []quote, err error) {
	key, end := rand.Text(), time.Now().Add(s.deadline)
	session := s.conn.Session(postern.AutoAck)
	defer session.Close(ctx)
	_, err = session.Send(ctx, quotes, postern.Message{Body: item, ReplyTo: answers, TTL: &s.deadline, Properties: map[string]any{"KEY": key}})
	if err != nil {
		return nil, err
	}
	mine := session.Consumer(answers, postern.ConsumerOptions{Selector: "KEY = '" + key + "'"})
	for len(offers) < suppliers {
		reply, err := mine.ReceiveTimeout(ctx, time.Until(end))
		if reply == nil {
			return offers, err
		}
		var offer quote
		if err := reply.Decode(&offer); err != nil {
			return nil, err
		}
		offers = append(offers, offer)
	}
	return offers, nil
}
