package dblock.liquibase;

import org.springframework.context.ApplicationContextInitializer;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * Lets application.yml configure the jar. Only Spring Boot loads this, through spring.factories.
 */
public final class SpringSettings
    implements ApplicationContextInitializer<ConfigurableApplicationContext> {
  @Override
  public void initialize(ConfigurableApplicationContext context) {
    Settings.application = context.getEnvironment()::getProperty;
  }
}
