package io.github.postern.postern.spring;

import org.springframework.boot.autoconfigure.condition.ConditionOutcome;
import org.springframework.boot.autoconfigure.condition.SpringBootCondition;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.core.type.AnnotatedTypeMetadata;

/** Matches if {@code postern.urls} is set. {@code ConditionalOnProperty} would miss a YAML list. */
final class OnUrlsCondition extends SpringBootCondition {
  @Override
  public ConditionOutcome getMatchOutcome(
      ConditionContext context, AnnotatedTypeMetadata metadata) {
    Binder binder = Binder.get(context.getEnvironment());
    return binder.bind("postern.urls", Bindable.listOf(String.class)).isBound()
        ? ConditionOutcome.match("postern.urls is set")
        : ConditionOutcome.noMatch("postern.urls is not set");
  }
}
