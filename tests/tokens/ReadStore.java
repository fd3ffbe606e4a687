import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.avro.Schema;
import org.apache.avro.file.DataFileReader;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.jasypt.util.text.BasicTextEncryptor;
import org.jasypt.util.text.StrongTextEncryptor;
import org.jasypt.util.text.TextEncryptor;

/**
 * Arguments: a directory, the key, whether it is strong, and an ENC(..) value.
 *
 * <p>Prints each record under the directory with its top-level values decrypted, as a DIL consumer
 * would see it. Then prints the value's plaintext, and that plaintext encrypted by jasypt.
 */
public class ReadStore {
  public static void main(String[] args) throws Exception {
    TextEncryptor cipher = encryptor(args[1], Boolean.parseBoolean(args[2]));
    for (Path path : Files.walk(Path.of(args[0])).filter(Files::isRegularFile).toList()) {
      try (var file = new DataFileReader<GenericRecord>(path.toFile(), new GenericDatumReader<>())) {
        for (GenericRecord record : file) {
          for (Schema.Field field : record.getSchema().getFields()) {
            String value = String.valueOf(record.get(field.pos()));
            if (value.matches("^ENC\\(.*\\)$")) {
              record.put(field.pos(), decrypt(cipher, value));
            }
          }
          System.out.println(record);
        }
      }
    }
    String plaintext = decrypt(cipher, args[3]);
    System.out.println(plaintext);
    System.out.println("ENC(" + cipher.encrypt(plaintext) + ")");
  }

  private static String decrypt(TextEncryptor cipher, String value) {
    return cipher.decrypt(value.substring("ENC(".length(), value.length() - 1));
  }

  private static TextEncryptor encryptor(String key, boolean strong) {
    if (strong) {
      var encryptor = new StrongTextEncryptor();
      encryptor.setPassword(key);
      return encryptor;
    }
    var encryptor = new BasicTextEncryptor();
    encryptor.setPassword(key);
    return encryptor;
  }
}
